// Measures `--from` on a real large node, and on variants of it.
import { linkSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { forEach, type Job, type Programs, type Row, sideBySide } from './measure.ts';
import { objectsOf, read, rendered, variant } from './variants.ts';

const FLOWS = 100_000;

function withEveryServiceWrong(from: string): string {
  return variant(from, 'wrong', (folder) => {
    // As under a frozen kube-proxy: one endpoint of each Service has moved, and the node has not followed.
    const list = JSON.parse(read(objectsOf(folder)));
    for (const { kind, endpoints } of list.items) {
      if (kind === 'EndpointSlice') endpoints[0].addresses[0] = endpoints[0].addresses[0].replace(/\d+$/, '254');
    }
    writeFileSync(objectsOf(folder), JSON.stringify(list, null, 4));
  });
}

function withFlows(from: string): string {
  return variant(from, 'flows', (folder) => {
    const { items } = JSON.parse(read(objectsOf(folder)));
    const clusterIps = new Map(
      items.filter(({ kind }) => kind === 'Service').map((each) => [each.metadata.name, each.spec.clusterIP]),
    );
    const slices = items.filter(({ kind, ports }) => kind === 'EndpointSlice' && ports[0].protocol === 'UDP');
    const lines = Array.from({ length: FLOWS }, (_, index) => {
      const { metadata, endpoints } = slices[index % slices.length];
      const frontend = clusterIps.get(metadata.labels['kubernetes.io/service-name']);
      const [client, port] = [`10.244.1.${2 + (index % 199)}`, 10_000 + (index % 50_000)];
      const backend = endpoints[index % endpoints.length].addresses[0];
      return `ipv4     2 udp      17 29 src=${client} dst=${frontend} sport=${port} dport=80 src=${backend} dst=${client} sport=8080 dport=${port} mark=0 use=1\n`;
    });
    writeFileSync(`${folder}/nodes/node-1/conntrack.txt`, lines.join(''));
  });
}

/** No Service here has a Local policy or hints, so every node's rules are the first one's. */
function withNodes(from: string, count: number): string {
  return variant(from, `${count}-nodes`, (folder) => {
    const list = JSON.parse(read(objectsOf(folder)));
    const first = list.items.find(({ kind }) => kind === 'Node');
    for (let n = 2; n <= count; n++) {
      // Each needs a range of its own, or the checks across nodes would rightly object.
      const spec = { podCIDR: `10.244.${n}.0/24`, podCIDRs: [`10.244.${n}.0/24`, `fd00:244:${n}::/64`] };
      list.items.push({ ...first, spec, metadata: { ...first.metadata, name: `node-${n}`, uid: `node-${n}` } });
      mkdirSync(`${folder}/nodes/node-${n}`);
      for (const name of readdirSync(`${folder}/nodes/node-1`)) {
        const [source, copy] = [1, n].map((each) => `${folder}/nodes/node-${each}/${name}`);
        if (name === 'configz.json') writeFileSync(copy, read(source).replace('"node-1"', `"node-${n}"`));
        else linkSync(source, copy);
      }
    }
    writeFileSync(objectsOf(folder), JSON.stringify(list, null, 4));
  });
}

export function offlineRows(small: string, large: string, programs: Programs, rounds: number): Row[] {
  const folders = {
    iptables: large,
    nftables: rendered(large, 'nftables'),
    IPVS: rendered(large, 'ipvs'),
    wrong: withEveryServiceWrong(large),
    flows: withFlows(large),
    small,
    '10 nodes': withNodes(small, 10),
    '100 nodes': withNodes(small, 100),
  };
  const jobs = Object.entries(folders).map(([name, folder]) =>
    forEach(
      programs,
      name,
      (program): Job => ({ argv: [program, 'diagnose', '--from', folder], exitCode: name === 'wrong' ? 1 : 0 }),
    ),
  );
  const all = sideBySide(Object.assign({ jq: { argv: ['jq', 'length', objectsOf(large)] } }, ...jobs), rounds);
  const ratio =
    (own: string, other: string, field = 'seconds') =>
    (build: string) => [all[`${own} ${build}`][field], (all[`${other} ${build}`] ?? all[other])[field]];
  const perNode = (build: string) => [all[`100 nodes ${build}`].seconds / 100, all[`10 nodes ${build}`].seconds / 10];
  console.error(`  the report on 10,000 wrong Services: ${all[`wrong ${Object.keys(programs)[0]}`].outputBytes} bytes`);
  return [
    ...['iptables', 'nftables', 'IPVS'].map((mode) => ({
      work: `Saved, 10,000 Services, ${mode}`,
      against: '`jq length`',
      most: 3,
      unit: 's',
      figures: ratio(mode, 'jq'),
    })),
    { work: 'Saved, every Service wrong', against: 'healthy', most: 2, unit: 's', figures: ratio('wrong', 'iptables') },
    { work: 'Saved, 100,000 flows', against: 'healthy', most: 2, unit: 's', figures: ratio('flows', 'iptables') },
    { work: 'Saved, 10,000 Services', against: '1,000', most: 12, unit: 's', figures: ratio('iptables', 'small') },
    {
      work: 'Saved, 10,000 Services: memory',
      against: '1,000',
      most: 12,
      unit: 'MiB',
      figures: ratio('iptables', 'small', 'mebibytes'),
    },
    { work: 'Saved, 100 nodes: time per node', against: '10 nodes', most: 1, unit: 's', figures: perNode },
    {
      work: 'Saved, 100 nodes: memory',
      against: '10 nodes',
      most: 1.5,
      unit: 'MiB',
      figures: ratio('100 nodes', '10 nodes', 'mebibytes'),
    },
  ];
}
