import { readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { create, Header } from 'tar';
import { beforeAll, describe, expect, it } from 'vitest';
import { stringify } from 'yaml';
import { loadEvidence, sourceFromFiles } from '../../src/evidence/files/index.ts';
import { parseReading } from '../../src/evidence/reading.ts';
import type { ClusterRecord } from '../../src/model/evidence.ts';
import { OBJECT_KIND_FACTS, OBJECT_KINDS } from '../../src/model/object-kinds.ts';
import { fixture, runJson } from '../support/cli.ts';
import { filesIn, folderWith, form, reportOf, sample, verdictOf } from './support.ts';

const FROZEN = fixture('samples/frozen');
const OBJECTS = `${FROZEN}/cluster/objects.json`;
const list = JSON.parse(readFileSync(OBJECTS, 'utf8'));
const ofKind = (kind) => list.items.filter((item) => item.kind === kind);
const KINDS = ['Service', 'EndpointSlice', 'Node', 'Event', 'ServiceCIDR'];
const json = (value) => `${JSON.stringify(value, null, 4)}\n`;
const listOf = (items) => ({ apiVersion: 'v1', items, kind: 'List', metadata: { resourceVersion: '' } });
const typedList = (kind) => ({
  kind: `${kind}List`,
  items: ofKind(kind).map(({ kind: _kind, apiVersion: _version, ...item }) => item),
});
const node1 = (name) => sample(`frozen/nodes/node-1/${name}.txt`);
const recordOf = async (files) => (await loadEvidence([folderWith(files)])).cluster();

describe("kubectl's output", () => {
  let clean: ClusterRecord;
  beforeAll(async () => {
    clean = await (await loadEvidence([OBJECTS])).cluster();
  });

  it('has a gap for each kind that it lacks', () => {
    expect(clean.listed.Service).toHaveLength(4);
    const optional = OBJECT_KINDS.filter((kind) => OBJECT_KIND_FACTS[kind].optional);
    expect(Object.keys(clean.gaps)).toEqual(['Pod', 'ConfigMap', ...optional]);
    expect(clean.only).toBeUndefined();
  });

  it.each([
    ['a YAML list', { a: stringify(list) }],
    [
      'a long YAML list',
      { a: stringify(listOf([1, 2, 3, 4].flatMap(() => structuredClone(list.items))), { indentSeq: false }) },
    ],
    ['YAML documents', { a: list.items.map((item) => `---\n${stringify(item)}`).join('') }],
    ['YAML lists, one after another', { a: KINDS.map((kind) => stringify(listOf(ofKind(kind)))).join('') }],
    ['JSON objects, one after another', { a: list.items.map(json).join('') }],
    ['an array, as jq .items gives', { a: JSON.stringify(list.items) }],
    [
      'typed lists whose items have no kind',
      Object.fromEntries(KINDS.map((kind) => [`cluster-resources/${kind}`, json(typedList(kind))])),
    ],
    [
      'a file for each object',
      Object.fromEntries(list.items.map((item, index) => [`${100 + index}.yaml`, stringify(item)])),
    ],
    ['UTF-16 with CRLF', { a: Buffer.from(`\ufeff${json(list).replaceAll('\n', '\r\n')}`, 'utf16le') }],
    ['big-endian UTF-16', { a: Buffer.from(`\ufeff${stringify(list)}`, 'utf16le').swap16() }],
    [
      'a paste',
      {
        a: `Look:\n\`\`\`\n$ kubectl get all -A -o json\nWarning: v1 Endpoints is deprecated\n${json(list)}$\n\`\`\`\n`,
      },
    ],
    [
      'cluster-info dump on stdout',
      {
        a: KINDS.map(
          (kind) => `${json(typedList(kind))}==== START logs for container a ====\nhello\n==== END logs ====\n`,
        ).join(''),
      },
    ],
    [
      'a list beside a template and an unapplied manifest',
      {
        a: json(list),
        b: 'apiVersion: v1\nkind: {{ x }\n',
        c: stringify({ ...ofKind('Service')[1], metadata: { name: 'cart', namespace: 'shop' } }),
      },
    ],
  ])('%s gives the same objects', async (_, files) => {
    expect(await recordOf(files)).toEqual(clean);
  });

  it.each([
    [/a:\d+: the JSON ends early/, json(list).slice(0, 9000)],
    [/a:\d+: the list ends without its kind/, stringify(listOf(list.items)).replace(/\nkind: List.*/s, '\n')],
    [/a:\d+: the YAML is not valid/, stringify(list).replace('    kind: Node', '   kind: Node')],
    [/a: Service cart: spec.ports\[\].port should be a number/, json(list).replace('"port": 80', '"port": "80"')],
    [/a:2: the command was narrowed/, `$ kubectl get svc -o yaml | grep -v port\n${stringify(list)}`],
    [/a:9: the JSON that is here is not valid/, json(list).replace('"0"', 'NaN')],
    [/the kind "service" should be Service/, json(list).replace('"kind": "Service"', '"kind": "service"')],
    [/"udp" is not TCP, UDP or SCTP/, json(list).replace('"protocol": "UDP"', '"protocol": "udp"')],
    [/Found no API objects/, 'NAME   TYPE\nweb    ClusterIP\n'],
  ])('refuses with %s', async (message, text) => {
    await expect(recordOf({ a: text })).rejects.toMatchObject({
      code: 'bad-input',
      message: expect.stringMatching(message),
    });
  });

  it('says nothing of Services outside the namespace that was saved', async () => {
    const shop = json(
      listOf(list.items.filter(({ kind, metadata }) => kind === 'Node' || metadata.namespace === 'shop')),
    );
    const report = await reportOf([folderWith({ shop }), `${FROZEN}/nodes`]);
    expect(verdictOf(report)).toEqual(verdictOf(await reportOf([FROZEN])));
    expect(report.notes.join()).toContain('only shop/cart, shop/dns and shop/web');
  });

  it('does not take Services that a list of names left out for deleted ones', async () => {
    const named = json(
      listOf(list.items.filter(({ kind, metadata }) => kind === 'Node' || /^web/.test(metadata.name))),
    );
    const report = await reportOf([folderWith({ named }), `${FROZEN}/nodes`]);
    expect(report.findings).toEqual([]);
  });

  it('does not take one page of a list for all of it, but takes an empty list by its name', async () => {
    const { gaps } = await recordOf({
      a: json({ ...typedList('Service'), metadata: { continue: 'x' } }),
      'pods.json': json(listOf([])),
    });
    expect([gaps.Service.reasonCode, gaps.Pod]).toEqual(['truncated', undefined]);
  });

  it('names what it does not recognise', () => {
    const { notes } = sourceFromFiles({ a: json(list), 'todo.md': 'restart it', 'svc.txt': 'NAME   TYPE\n' });
    expect(notes).toEqual([expect.stringContaining('todo.md'), expect.stringMatching(/-o json.*svc\.txt/)]);
  });
});

describe("a node's files from elsewhere", () => {
  const conntrack = node1('conntrack');
  const rules = node1('iptables-nft-save');
  const rules6 = node1('ip6tables-nft-save');
  const addresses = node1('ip-address');
  let expected: ReturnType<typeof verdictOf>;
  beforeAll(async () => {
    expected = verdictOf(await reportOf([FROZEN], {}, { nodes: ['node-1'] }));
  });

  it.each([
    [
      'the EKS log collector',
      {
        'networking/iptables-save.txt': rules,
        'networking/ip6tables-save.txt': rules6,
        'networking/iptables-nat.txt': `${form('iptables/Lnv-nat')}=======\nTotal Number of Rules: 50\n`,
        'networking/conntrack.txt': `*** Output of conntrack -S ***\n${form('host/conntrack-S')}*** Output of conntrack -L ***\n${conntrack}`,
        'networking/ipvsadm.txt': 'ipvsadm not installed\n',
        'networking/ipaddr.txt': addresses,
        'sysctls/sysctl_all.txt': node1('sysctl'),
      },
    ],
    [
      'the Rancher collector',
      {
        'networking/iptablessave': rules,
        'networking/ip6tablessave': rules6,
        'networking/nft_ruleset': node1('nft-list-ruleset'),
        'networking/ipvsadm': "timeout: failed to run command 'ipvsadm': No such file or directory\n",
        'networking/flows': conntrack,
        'systeminfo/conntrack': form('host/conntrack-S'),
        'systeminfo/hostname': 'node-1.example.com\n',
      },
    ],
    [
      'sosreport',
      {
        'sos_commands/firewall_tables/iptables-save': rules,
        'sos_commands/firewall_tables/ip6tables-save': rules6,
        'sos_commands/conntrack/conntrack_-L_-o_extended': conntrack,
        'sos_commands/networking/ip_-o_addr': addresses,
        'sos_commands/networking/namespaces/a/ip_netns_exec_a_iptables-save': form('iptables/legacy-save'),
        'etc/sysconfig/iptables': '*filter\n:INPUT DROP [0:0]\nCOMMIT\n',
        'proc/net/nf_conntrack': conntrack,
        'proc/net/nf_conntrack_expect': '',
      },
    ],
    [
      'calicoctl',
      {
        'diagnostics/ipv4_tables': rules.replace(/^-A/gm, '[3:120] -A'),
        'diagnostics/ipv6_tables': rules6,
        'diagnostics/ipv4_addr': addresses,
        'diagnostics/flows': conntrack,
      },
    ],
    [
      'troubleshoot.sh',
      {
        'host-collectors/run-host/all.txt': rules + rules6 + conntrack + addresses,
        'host-collectors/system/sysctl.json': '{"net.ipv4.ip_forward":"1"}',
      },
    ],
    ['files named after the node', { 'node-1-rules.txt': rules + rules6, 'flows_node-1.txt': conntrack }],
  ])("%s merges with kubectl's objects, and its node is found", async (_, files) => {
    expect(expected.status).toBe('problems');
    expect(verdictOf(await reportOf([OBJECTS, folderWith(files)]))).toEqual(expected);
  });

  it('keeps the bundles of two nodes apart', async () => {
    const bundle = (folder, node) =>
      Object.entries(filesIn(`${FROZEN}/nodes/${node}`)).map(([name, text]) => [`${folder}/networking/${name}`, text]);
    const folder = folderWith(Object.fromEntries([...bundle('i-0a', 'node-2'), ...bundle('i-0b', 'node-3')]));
    expect(verdictOf(await reportOf([OBJECTS, folder]))).toEqual(
      verdictOf(await reportOf([FROZEN], {}, { nodes: ['node-2', 'node-3'] })),
    );
  });

  it("gives a log to the node of kube-proxy's pod", async () => {
    const pod = {
      kind: 'Pod',
      metadata: { name: 'kube-proxy-x7k2p', namespace: 'kube-system' },
      spec: { nodeName: 'node-2', containers: [] },
    };
    const log = 'I1225 08:00:01.000000       1 server.go:1] "Version info"\n';
    const source = sourceFromFiles({ a: json(list), b: json(pod), 'kube-system/kube-proxy-x7k2p/logs.txt': log });
    expect(parseReading(await source.nextReading('node-2')).proxyLog).toBe(log);
  });

  it('asks for --node rather than guess', async () => {
    await expect(loadEvidence([OBJECTS, folderWith({ rules })])).rejects.toMatchObject({
      code: 'usage',
      hint: expect.stringContaining('--node'),
    });
  });

  it('takes a lone dump on stdin with --node', async () => {
    const args = ['diagnose', '--from', OBJECTS, '--from', '-', '--node', 'node-1'];
    const { report, exitCode } = await runJson(args, { input: rules + rules6 + conntrack });
    expect([exitCode, verdictOf(report)]).toEqual([1, expected]);
  });
});

describe('archives', () => {
  function tarOf(entries) {
    const blocks = entries.flatMap(({ text = '', ...fields }) => {
      const header = new Header({ type: 'File', size: Buffer.byteLength(text), mode: 0o644, ...fields });
      header.encode();
      return [header.block, Buffer.from(text), Buffer.alloc(-header.size & 511)];
    });
    return Buffer.concat([...blocks, Buffer.alloc(1024)]);
  }
  const load = (bytes, limits = {}) => loadEvidence([join(folderWith({ bundle: bytes }), 'bundle')], { limits });
  const objects = { path: 'objects.json', text: json(list) };

  it('tar and tar.gz give what the folder gives', async () => {
    const expected = verdictOf(await reportOf([FROZEN]));
    for (const gzip of [false, true]) {
      const file = join(folderWith(), 'evidence');
      await create({ file, gzip, cwd: fixture('samples') }, ['frozen']);
      expect(verdictOf(await reportOf([file]))).toEqual(expected);
    }
  });

  it.each(['zip', 'tar.xz'])('reads %s', async (extension) => {
    const source = await loadEvidence([fixture(`archives/node-1.${extension}`)], { node: 'node-1' });
    expect((await source.nextReading('node-1')).outputs.map(({ text }) => text)).toEqual([node1('ip-address')]);
    await source.close();
  });

  it('reads an archive or a compressed file within a folder', async () => {
    const folder = folderWith({
      'objects.json.gz': gzipSync(json(list)),
      'node-3.tgz': gzipSync(tarOf([{ path: 'flows', text: node1('conntrack') }])),
      'broken.tgz': gzipSync(tarOf([objects])).subarray(0, 500),
    });
    const source = await loadEvidence([folder]);
    expect([(await source.cluster()).listed.Service.length, source.savedNodes]).toEqual([4, ['node-3']]);
    expect(source.notes).toEqual([expect.stringContaining('broken.tgz is a damaged')]);
  });

  it('writes nowhere and follows no link', async () => {
    const outside = folderWith({ 'objects.json': json(list) });
    const source = await load(
      tarOf([
        { path: `${outside}/absolute`, text: 'x' },
        { path: `../../../..${outside}/relative`, text: 'x' },
        { path: 'link', type: 'SymbolicLink', linkpath: outside },
        { path: 'link/through', text: 'x' },
        { path: 'hard.json', type: 'Link', linkpath: `${outside}/objects.json` },
        { path: 'nodes/node-1/conntrack', text: '' },
      ]),
    );
    expect(readdirSync(outside)).toEqual(['objects.json']);
    expect((await source.cluster()).listed.Service).toEqual([]);
    expect(source.notes[0]).toMatch(/not followed: .*link and .*hard\.json/);
  });

  it('follows no link in a folder either', async () => {
    const folder = folderWith({ 'nodes/node-1/conntrack': '' });
    symlinkSync(OBJECTS, join(folder, 'objects.json'));
    expect((await (await loadEvidence([folder])).cluster()).listed.Service).toEqual([]);
  });

  const nested = [1, 2, 3].reduce((inner) => tarOf([{ path: 'inner.tar', text: inner }]), tarOf([objects]));

  it.each([
    [/damaged or cut gzip/, gzipSync(tarOf([objects])).subarray(0, 900), {}],
    [/damaged or cut tar/, tarOf([objects, objects]).subarray(0, tarOf([objects]).length - 1024), {}],
    [/damaged or cut zip/, readFileSync(fixture('archives/node-1.zip')).subarray(0, 200), {}],
    [/damaged or cut xz/, readFileSync(fixture('archives/node-1.tar.xz')).subarray(0, 200), {}],
    [/unpacks to over 2 MiB/, gzipSync(Buffer.alloc(8 * 2 ** 20)), { expansionFromBytes: 2 ** 20 }],
    [/unpacks to over 256 MiB/, tarOf([{ path: 'huge', size: 2 ** 32 }]), {}],
    [/holds over 2 files/, tarOf([objects, objects, objects]), { files: 2 }],
    [/nested over 32 deep/, tarOf([{ path: `${'a/'.repeat(40)}b` }]), {}],
    [/within 3 other archives/, nested, {}],
    [/objects\.json is over 1 MiB/, tarOf([objects]), { fileBytes: 1000 }],
  ])('refuses with %s', async (message, bytes, limits) => {
    await expect(load(bytes, limits)).rejects.toMatchObject({
      code: 'bad-input',
      message: expect.stringMatching(message),
    });
  });

  it('names a path that does not exist, and a file that is not text', async () => {
    await expect(loadEvidence(['/no/such'])).rejects.toThrow('/no/such does not exist');
    const folder = folderWith({ a: json(list) });
    writeFileSync(join(folder, 'core'), Buffer.from([127, 69, 76, 70, 0, 0, 1]));
    expect((await loadEvidence([folder])).notes.join()).toContain('core');
  });
});
