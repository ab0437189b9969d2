// `npm run conformance:record`: remakes test/fixtures/recordings from real kube-proxy, in every release and mode.
import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { CLUSTER_CIDR, type KubeObject, type Lab, startLab } from '../harness/index.ts';
import { fixture } from '../support/cli.ts';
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

const words = process.argv.slice(2);
const cells = EVERY_RELEASE.filter(({ name }) => words.length === 0 || words.some((word) => name.includes(word)));
const lab = await startLab({ controllers: false });
try {
  await lab.apply(SHOP);
  for (const vm of [false, true]) {
    const n = vm ? 2 : 1;
    const due = cells.filter((cell) => cell.vm === vm);
    if (due.length > 0) await addTestHost(lab, n, vm);
    for (const cell of due) {
      const { mode, version } = cell;
      const folder = fixture(`recordings/${cell.name}`);
      const plain = { mode, version, clusterCidr: CLUSTER_CIDR };
      await replaceProxy(lab, n, version === '1.34.3' ? plain : sampleOptions(cell, n, SEED));
      await lab.waitForSync([n]);
      await saveApart(lab, [n], [folder]);
      await tidyObjects(folder);
      await tidyNode(lab, `${folder}/nodes/node-${n}`, cell);
      console.error(cell.name);
    }
    if (due.length > 0) await lab.stopProxy(n);
  }
} finally {
  await lab.stop();
}
