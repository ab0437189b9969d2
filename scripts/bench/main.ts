// npm run bench [-- --only live,small,saved,help,nft] [--rounds N] [--keep FOLDER]
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { PROGRAM } from '../../test/support/cli.ts';
import { BIN } from '../../test/support/lab/index.ts';
import { installedExecutable } from '../../test/support/release.ts';
import { largeCluster, largeRows, measureLarge, smallClusterRows } from './live.ts';
import { forEach, printRows, type Row, sideBySide } from './measure.ts';
import { nftReadings } from './nftables.ts';
import { offlineRows } from './offline.ts';

const SIZES = [1000, 10_000];

const { values } = parseArgs({
  options: {
    only: { type: 'string', default: 'live,small,saved,help,nft' },
    rounds: { type: 'string', default: '5' },
    keep: { type: 'string' },
  },
});
const parts = values.only.split(',');
const rounds = Number(values.rounds);
if (!existsSync('/usr/bin/time')) throw new Error("Peak memory is read with GNU time: install Debian's package time");

const programs = { executable: await installedExecutable(), bundle: PROGRAM };
const folder = values.keep ? resolve(values.keep) : mkdtempSync(join(tmpdir(), 'proxy-doctor-bench-'));
const [small, large] = SIZES.map((size) => `${folder}/iptables-${size}`);
const rows: Row[] = [];

try {
  if (parts.includes('live') || (parts.includes('saved') && !existsSync(large))) {
    const measured = [];
    await largeCluster(SIZES, async (lab, size) => {
      console.error(`${size} Services`);
      await lab.snapshot(`${folder}/iptables-${size}`, [1]);
      if (parts.includes('live')) measured.push(measureLarge(lab, programs, rounds));
    });
    if (parts.includes('live')) rows.push(...largeRows(measured[0], measured[1]));
  }
  if (parts.includes('small')) rows.push(...(await smallClusterRows(programs, rounds)));
  if (parts.includes('saved')) rows.push(...offlineRows(small, large, programs, rounds));
  if (parts.includes('help')) {
    const jobs = forEach(programs, 'help', (program) => ({ argv: [program, '--help'] }));
    const help = sideBySide({ kubectl: { argv: [`${BIN}/kubectl`, '--help'] }, ...jobs }, 4 * rounds + 1);
    const figures = (build) => [help[`help ${build}`].seconds, help.kubectl.seconds];
    rows.push({ work: '`--help`', against: '`kubectl --help`', most: 1, unit: 's', figures });
  }
} finally {
  if (!values.keep) rmSync(folder, { recursive: true });
}

console.log(`${cpus().length} cores of ${cpus()[0].model}, Node ${process.versions.node}, medians of ${rounds}\n`);
console.log('| Work | Against | At most | Executable | Node bundle |\n|---|---|---|---|---|');
printRows(rows, programs);
if (parts.includes('nft')) {
  const readings = await nftReadings(rounds);
  console.log(['\n| Reading, of 1,000 Services | `nft` runs | Time |', '|---|---|---|', ...readings].join('\n'));
}
