import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { badValueIn, syntaxErrorIn } from '../../src/dataplane/kube-proxy/config/document.ts';
import { fixture, runJson } from '../support/cli.ts';
import { filesIn, folderWith, reportOf, stateOf } from './support.ts';

const fault = (name) => reportOf([fixture(`faults/${name}`)]);
const rulesOf = ({ rules }, chain) => rules.iptables[0].tables.get('filter').chains.get(chain).rules;

it.each(['newline-in-comment', 'listing-short-lowercase-chain', 'conntrack-summary-inside-a-line'])(
  '%s is healthy',
  async (name) => {
    const { status, findings } = await fault(name);
    expect({ status, findings }).toEqual({ status: 'healthy', findings: [] });
  },
);

describe('a line break in a comment', () => {
  const saved = (rules) => stateOf({ 'iptables-nft-save': `*filter\n:INPUT ACCEPT [0:0]\n${rules}\nCOMMIT\n` });

  it('is read as a space, whatever follows it', () => {
    const state = saved('-A INPUT -m comment --comment "a\nCOMMIT\n\n-A INPUT -j DROP" -j ACCEPT');
    expect(state.gaps['iptables-nft']).toBeUndefined();
    expect(rulesOf(state, 'INPUT')).toEqual(['-m comment --comment "a COMMIT  -A INPUT -j DROP" -j ACCEPT']);
  });

  it('is not seen in a rule that was cut', () => {
    const state = saved('-A INPUT -m comment --comment "cu\n-A INPUT -m comment --comment "next" -j DROP');
    expect(rulesOf(state, 'INPUT')).toHaveLength(2);
  });

  it('is read in nftables', () => {
    const { rules, gaps } = stateOf({
      'nft-list-ruleset': 'table ip t {\n\tchain c {\n\t\taccept comment "a\n}"\n\t}\n}\n',
    });
    expect([gaps.nftables, rules.nftables[0].chains.get('c').rules]).toEqual([undefined, ['accept comment "a }"']]);
  });
});

it('tells targets from protocols in a listing', () => {
  const heading = ' pkts bytes target     prot opt in     out     source               destination';
  const any = '--  *      *       0.0.0.0/0            0.0.0.0/0';
  const rows = [`ts-input   0    ${any}`, `tcp        all  ${any}`, `           tcp  ${any}    /* a\nb */`];
  const listing = `Chain INPUT (policy ACCEPT 0 packets, 0 bytes)\n${heading}\n${rows.map((row) => `    0     0 ${row}\n`).join('')}`;
  expect(rulesOf(stateOf({ 'iptables-filter.txt': listing }), 'INPUT')).toEqual([
    '-j ts-input',
    '-j tcp',
    '-p tcp -m comment --comment "a b"',
  ]);
});

it("finds conntrack's summary at any place in a line", () => {
  const flow =
    'udp      17 25 src=10.0.0.2 dst=10.96.0.10 sport=4 dport=53 src=10.0.1.5 dst=10.0.0.2 sport=53 dport=4 mark=0 use=1\n';
  const summary = 'conntrack v1.4.7 (conntrack-tools): 1 flow entries have been shown.\n';
  for (let at = 0; at <= flow.length; at++) {
    const { flows, gaps } = stateOf({ 'conntrack.txt': flow.slice(0, at) + summary + flow.slice(at) });
    expect([at, gaps.conntrack, flows.map(({ text }) => text)]).toEqual([at, undefined, [flow.trim()]]);
  }
});

describe("kube-proxy's log in a journal", () => {
  it('gives the release', async () => {
    expect((await fault('journal-log')).proxies).toMatchObject([{ version: '1.30.3' }]);
  });

  it.each(['Jan  1 10:00:00', 'Jan 01 10:00:00.123456', '2030-01-01T10:00:00+0000', 'Tue 2030-01-01 10:00:00 UTC'])(
    'is read with the time %s, without the lines of other programs',
    (time) => {
      const entry = 'I0101 10:00:00.000000      77 server.go:1] "Using iptables Proxier"';
      const lines = [
        `kube-proxy[77]: ${entry}`,
        'systemd[1]: Started.',
        'kubelet[9]: E0101 10:00:00.0 9 x.go:1] "Other"',
      ];
      expect(stateOf({ messages: lines.map((line) => `${time} node-1 ${line}\n`).join('') }).proxyLog).toBe(
        `${entry}\n`,
      );
    },
  );
});

it('does not take a file for metrics or flows by its name alone', async () => {
  expect((await fault('metrics-in-a-file-name')).notes.join()).toMatch(/hay-metrics was not recognised/);
  const state = stateOf({
    'app-metrics.txt': 'hello\n',
    'describe-conntrack-exporter': 'Name:       conntrack-exporter\n',
  });
  expect([state.metrics, state.gaps.metrics.reasonCode, state.gaps.conntrack.reasonCode]).toEqual([
    undefined,
    'not-collected',
    'not-collected',
  ]);
});

it('refuses a gzip of blank lines', async () => {
  const message = /over 1,000,000 lines, nearly all blank/;
  const size = 3 * 2 ** 20;
  const files = {
    ...filesIn(fixture('faults/control')),
    'nodes/farm-1/more.gz': gzipSync(Buffer.alloc(size, '\n'), { level: 4 }),
  };
  await expect(reportOf([join(folderWith(files))])).rejects.toMatchObject({
    code: 'bad-input',
    message: expect.stringMatching(message),
  });
});

it.each([
  ['line 3: it is indented with a tab', 'mode: ipvs\nipvs:\n\tscheduler: rr\n'],
  ['line 2: a closing quote', 'kind: KubeProxyConfiguration\nmode: "ipvs'],
  [
    'in config.conf, line 2: the indentation',
    'kind: ConfigMap\ndata:\n  config.conf: |\n    kind: KubeProxyConfiguration\n    mode: a: b\n',
  ],
])('says of a configuration: %s', (problem, text) => {
  expect(syntaxErrorIn(text)).toContain(problem);
});

it.each([
  ['mode: iptabels', 'mode should be iptables, ipvs or nftables'],
  ['iptables: { masqueradeBit: "13" }', 'iptables.masqueradeBit should be a number, without quotes'],
  ['mode: ""\niptables: { masqueradeBit: null, masqueradeAll: true }', undefined],
])('judges the values of %j', (text, problem) => {
  expect(badValueIn(text)).toBe(problem);
});

it('reads a baseline and --proxy-config that PowerShell wrote', async () => {
  const utf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le');
  const folder = folderWith({ config: utf16('mode: iptables\r\n'), baseline: utf16('{"baselineVersion":2}') });
  const args = ['diagnose', '--from', fixture('faults/control')];
  const { report } = await runJson([...args, '--proxy-config', join(folder, 'config')]);
  expect(report.proxies).toMatchObject([{ configSource: 'override' }]);
  expect((await runJson([...args, '--baseline', join(folder, 'baseline')])).report.error.message).toMatch(/version 2/);
});
