// `npm run conformance`: real kube-proxy programs random Services, and the generator must agree with every rule.
import { existsSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { Command } from 'commander';
import { type Lab, startLab } from '../../test/support/lab/index.ts';
import { addTestHost, runBatch } from './batch.ts';
import { type Cell, MATRIX } from './cells.ts';
import { faultsOf } from './judge.ts';
import { saveApart } from './save.ts';

const HOSTS = [1, 2, 3, 4, 5];
/** Emulation takes a whole core for each. */
const VMS = [6, 7, 8, 9, 10].slice(0, availableParallelism());
const BATCH_SIZE = 100;
const STAGES = ['created', 'changed'];

const command = new Command('npm run conformance --')
  .argument('[cell...]', 'only the cells whose names hold one of these words: ipvs, 1.34, iptables-1.22')
  .option(
    '--dir <path>',
    'where evidence is kept; batches that it holds are not run again',
    `${tmpdir()}/proxy-doctor-conformance`,
  )
  .option('--seed <number>', 'the seed of the first batch', Number, 1)
  .option('--batches <number>', 'batches for each cell (default: 10, and 2 in a VM)', Number)
  .option('--judge-only', 'run nothing, and judge the evidence that is there')
  .parse();
const flags = command.opts();
const cells = MATRIX.filter(
  ({ name }) => command.args.length === 0 || command.args.some((word) => name.includes(word)),
);
if (cells.length === 0) command.error(`No such cell. There are: ${MATRIX.map(({ name }) => name).join(' ')}`);

const seedsOf = ({ vm }: Cell): number[] =>
  Array.from({ length: flags.batches ?? (vm ? 2 : 10) }, (_, at) => flags.seed + at);
const folderOf = ({ name }: Cell, seed: number, stage: string): string => `${flags.dir}/${name}/${seed}-${stage}`;
const isDone = (cell: Cell, seed: number): boolean => STAGES.every((stage) => existsSync(folderOf(cell, seed, stage)));

async function runMissing(lab: Lab, vm: boolean): Promise<void> {
  const mine = cells.filter((cell) => cell.vm === vm && !seedsOf(cell).every((seed) => isDone(cell, seed)));
  if (mine.length === 0) return;
  const nodes = (vm ? VMS : HOSTS).slice(0, mine.length);
  await Promise.all(nodes.map((n) => addTestHost(lab, n, vm)));
  for (const seed of seedsOf(mine[0])) {
    const due = mine.filter((cell) => !isDone(cell, seed));
    if (due.length === 0) continue;
    const save = async (saved: Cell[], stage: string, hosts: number[]): Promise<void> => {
      await saveApart(
        lab,
        hosts,
        saved.map((cell) => folderOf(cell, seed, stage)),
      );
      console.error(
        `${new Date().toLocaleTimeString('en-GB')} batch ${seed} ${stage}: ${saved.map(({ name }) => name).join(' ')}`,
      );
    };
    await runBatch(lab, { seed, size: BATCH_SIZE, cells: due, nodes, save });
  }
}

if (!flags.judgeOnly) {
  const lab = await startLab({ controllers: false });
  try {
    await runMissing(lab, false);
    await runMissing(lab, true);
  } finally {
    await lab.stop();
  }
}

console.log('| Cell | Services | Readings | Differences |\n|---|---|---|---|');
for (const cell of cells) {
  const seeds = seedsOf(cell).filter((seed) => isDone(cell, seed));
  let count = 0;
  for (const folder of seeds.flatMap((seed) => STAGES.map((stage) => folderOf(cell, seed, stage)))) {
    const faults = await faultsOf(folder, cell);
    if (faults.length > 0) console.error([folder, ...faults.slice(0, 6)].join('\n  '));
    count += faults.length;
  }
  console.log(`| ${cell.name} | ${seeds.length * BATCH_SIZE} | ${seeds.length * STAGES.length} | ${count} |`);
  if (count > 0 || seeds.length < seedsOf(cell).length) process.exitCode = 1;
}
