// Measures `--from` on a real large node, and on variants of it.
import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, linkSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { PROGRAM } from '../../test/support/cli.ts';
import { forEach, type Job, type Programs, type Row, sideBySide } from './measure.ts';

const FLOWS = 100_000;
const NO_CONNECTIONS =
  'IPVS connection entries\npro expire state       source             virtual            destination\n';
const LIFETIMES = 'valid_lft forever preferred_lft forever';
const DUMP = 'iptables-legacy-save.txt';

const read = (path: string): string => readFileSync(path, 'utf8');
const objectsOf = (folder: string): string => `${folder}/cluster/objects.json`;

/** A copy of the evidence with changes, made once. */
function variant(from: string, name: string, change: (folder: string) => void): string {
  const folder = `${from}-${name}`;
  if (!existsSync(folder)) {
    cpSync(from, folder, { recursive: true });
    change(folder);
  }
  return folder;
}

/** No real kube-proxy can be run in these modes at this size, so the generator stands in for it. */
function rendered(from: string, mode: string): string {
  return variant(from, mode, (folder) => {
    const node = `${folder}/nodes/node-1`;
    const configz = JSON.parse(read(`${node}/configz.json`));
    configz['kubeproxy.config.k8s.io'].Mode = mode;
    writeFileSync(`${node}/configz.json`, JSON.stringify(configz));
    for (const name of readdirSync(node)) if (/tables|^nft/.test(name)) writeFileSync(`${node}/${name}`, '');
    const args = ['rules', '--from', folder, '--node', 'node-1', '-o', 'json'];
    const { parts } = JSON.parse(execFileSync(PROGRAM, args, { encoding: 'utf8', maxBuffer: 2 ** 30 }));
    const files = {
      iptables: DUMP,
      ip6tables: 'ip6tables-legacy-save.txt',
      ipvs: 'ipvsadm-save.txt',
      ipset: 'ipset-save.txt',
    };
    const texts = new Map<string, string>(mode === 'ipvs' ? [['ipvsadm-connections.txt', NO_CONNECTIONS]] : []);
    for (const { name, lines } of parts) {
      const file = name === 'addresses' ? 'ip-address.txt' : (files[name] ?? 'nft-list-ruleset.txt');
      const text = name === 'addresses' ? asListedAddresses(lines) : withBuiltInChains(lines);
      texts.set(file, `${texts.get(file) ?? (name === 'addresses' ? read(`${node}/${file}`) : '')}${text}\n`);
    }
    for (const [file, text] of texts) writeFileSync(`${node}/${file}`, text);
  });
}

/** What is printed for loading leaves the built-in iptables chains undeclared, where a dump declares them. */
function withBuiltInChains(lines: string[]): string {
  const declared = (...chains: string[]): string => chains.map((chain) => `\n:${chain} ACCEPT [0:0]`).join('');
  return lines
    .join('\n')
    .replace(/^\*filter$/m, `$&${declared('INPUT', 'FORWARD', 'OUTPUT')}`)
    .replace(/^\*nat$/m, `$&${declared('PREROUTING', 'INPUT', 'OUTPUT', 'POSTROUTING')}`);
}

function asListedAddresses(commands: string[]): string {
  const addresses = commands.flatMap((command) => /\S+\/\d+/.exec(command) ?? []);
  return addresses
    .map((cidr) => `99: kube-ipvs0    ${cidr.includes(':') ? 'inet6' : 'inet'} ${cidr} scope global ${LIFETIMES}`)
    .join('\n');
}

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
      list.items.push({ ...first, metadata: { ...first.metadata, name: `node-${n}`, uid: `node-${n}` } });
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
