// `npm run conformance:record`: remakes test/fixtures/recordings from real kube-proxy, in every release and mode.
import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { fixture } from '../../test/support/cli.ts';
import { CLUSTER_CIDR, type KubeObject, type Lab, startLab } from '../../test/support/lab/index.ts';
import { addTestHost, replaceProxy } from './batch.ts';
import { type Cell, EVERY_RELEASE, sampleOptions } from './cells.ts';
import { saveApart } from './save.ts';
import { SHOP } from './shop.ts';

const SEED = 7;

async function tidyObjects(folder: string): Promise<void> {
  const file = `${folder}/cluster/objects.json`;
  const items: KubeObject[] = JSON.parse(await readFile(file, 'utf8')).items.filter(({ kind }) => kind !== 'Event');
  const lines = items.map(({ metadata: { name, namespace, labels, annotations }, apiVersion, kind, ...rest }) =>
    JSON.stringify({ apiVersion, kind, metadata: { name, namespace, labels, annotations }, ...rest }),
  );
  await writeFile(file, `{"apiVersion":"v1","kind":"List","items":[\n${lines.join(',\n')}\n]}\n`);
}

async function tidyNode(lab: Lab, folder: string, { mode }: Cell): Promise<void> {
  for (const name of await readdir(folder)) {
    const text = await readFile(`${folder}/${name}`, 'utf8');
    // In the other modes this only repeats the iptables-nft backend.
    if (name === 'nft-list-ruleset.txt' && mode !== 'nftables' && text !== '') await rm(`${folder}/${name}`);
    else await writeFile(`${folder}/${name}`, text.replaceAll(lab.dir, '/var/lib/kube-proxy'));
  }
}

async function record(lab: Lab, n: number, queue: Cell[]): Promise<void> {
  if (queue.length === 0) return;
  const [first] = queue.splice(0, 1);
  await addTestHost(lab, n, first.vm);
  for (let cell: Cell | undefined = first; cell; cell = queue.shift()) {
    const { mode, version } = cell;
    const folder = fixture(`recordings/${cell.name}`);
    const options = version === '1.34.3' ? { mode, version, clusterCidr: CLUSTER_CIDR } : sampleOptions(cell, n, SEED);
    await replaceProxy(lab, n, options);
    await lab.waitForSync([n]);
    await saveApart(lab, [n], [folder]);
    await tidyObjects(folder);
    await tidyNode(lab, `${folder}/nodes/node-${n}`, cell);
    console.error(cell.name);
  }
  await lab.stopProxy(n);
}

const words = process.argv.slice(2);
const cells = EVERY_RELEASE.filter(({ name }) => words.length === 0 || words.some((word) => name.includes(word)));
const lab = await startLab({ controllers: false });
try {
  await lab.apply(SHOP);
  await record(
    lab,
    1,
    cells.filter(({ vm }) => !vm),
  );
  const emulated = cells.filter(({ vm }) => vm).reverse();
  await Promise.all([2, 3].map((n) => record(lab, n, emulated)));
} finally {
  await lab.stop();
}
