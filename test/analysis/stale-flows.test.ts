import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { flowActivity } from '../../src/analysis/checks/conntrack/idle.ts';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { fixture } from '../support/cli.ts';
import { podObject } from '../support/proxy-evidence.ts';

// The healthy sample's objects and node-1, with conntrack lines written here.
const read = (path) => readFileSync(fixture(`samples/healthy/${path}`), 'utf8');

function entry(frontend, target, { timeout = 29, flag = '[UNREPLIED] ', protocol = 'udp      17' } = {}) {
  const [[dst, dport], [src, sport]] = [frontend, target].map((text) => text.split(':'));
  const state = protocol.startsWith('tcp') ? 'ESTABLISHED ' : '';
  return `${protocol} ${timeout} ${state}src=10.244.1.7 dst=${dst} sport=40001 dport=${dport} ${flag}src=${src} dst=10.244.1.7 sport=${sport} dport=40001 mark=0 use=1\n`;
}

function evidence(conntrack, { edit = (items) => items, nat = '', config = {} } = {}) {
  const list = JSON.parse(read('cluster/objects.json'));
  const configz = JSON.parse(read('nodes/node-1/configz.json'));
  Object.assign(Object.values(configz)[0], config);
  return sourceFromFiles({
    'cluster/objects.json': JSON.stringify({ ...list, items: edit(list.items) }),
    'nodes/node-1/configz.json': JSON.stringify(configz),
    'nodes/node-1/ip-address.txt': read('nodes/node-1/ip-address.txt'),
    'nodes/node-1/iptables-nft-save.txt': read('nodes/node-1/iptables-nft-save.txt').replace(
      '-A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES\n',
      `$&${nat}`,
    ),
    'nodes/node-1/conntrack.txt': conntrack,
  });
}

async function findingsOf(source, options = {}) {
  const report = await diagnose(source, { areas: ['conntrack'], ...options });
  expect(report.coverage.map(({ state }) => state)).toEqual(['checked']);
  return report.findings;
}

const without = (test) => (items) => items.filter((item) => !test(item));
const withConditions = (conditions) => (items) =>
  items.map((item) =>
    item.metadata.name === 'dns-b' ? { ...item, endpoints: [{ ...item.endpoints[0], conditions }] } : item,
  );

describe('a stale flow', () => {
  it.each([
    ['dead target', '10.96.0.53:53', '10.244.2.99:5353', /no longer serves/, ['shop/dns']],
    ['port changed', '10.96.0.53:53', '10.244.2.53:53', /another port/, ['shop/dns']],
    ['never translated', '10.96.0.53:53', '10.96.0.53:53', /when there was no NAT rule/, ['shop/dns']],
    ['load balancer', '192.0.2.53:53', '10.244.2.99:5353', /192.0.2.53:53/, ['shop/dns']],
    ['node port', '198.18.0.11:30053', '10.244.2.99:5353', /node port 30053/, ['shop/dns']],
    ['untranslated node port', '198.18.0.11:30053', '198.18.0.11:30053', /when there was no NAT rule/, ['shop/dns']],
    ['port removed', '10.96.0.53:54', '10.244.2.53:5353', /no longer has that port/, ['shop/dns']],
    ['Service deleted', '10.96.7.7:53', '10.244.2.99:5353', /no Service has that address/, []],
    ["a deleted Service's node port", '198.18.0.11:31000', '10.244.2.99:5353', /node port 31000/, []],
    ["a deleted Service's balancer", '192.0.2.99:53', '10.244.2.99:5353', /192.0.2.99:53/, []],
  ])('%s', async (_name, frontend, target, summary, services) => {
    expect(await findingsOf(evidence(entry(frontend, target)))).toMatchObject([
      {
        code: 'conntrack-stale-udp',
        severity: 'error',
        services,
        nodes: ['node-1'],
        summary: expect.stringMatching(summary),
      },
    ]);
  });

  it.each([
    [['fd00:18::/64'], 1],
    [['all'], 1],
    [['primary'], 1],
    [['198.18.0.0/24'], 1],
    [['localhost'], 0],
    [['203.0.113.0/24'], 0],
  ])('to a node port, untranslated, with nodePortAddresses %j', async (NodePortAddresses, count) => {
    const flow = entry('198.18.0.11:30053', '198.18.0.11:30053');
    expect(await findingsOf(evidence(flow, { config: { NodePortAddresses } }))).toHaveLength(count);
  });

  it('is not blamed on a finished Pod that had the address', async () => {
    const at = (key, phase) => podObject(key, { status: { phase, podIPs: [{ ip: '10.244.1.7' }] } });
    const edit = (items) => [...items, at('shop/sender', 'Running'), at('shop/backup-job', 'Succeeded')];
    const [finding] = await findingsOf(evidence(entry('10.96.0.53:53', '10.244.2.99:5353'), { edit }));
    expect(finding.evidence).toContain('sent by pod shop/sender');
  });

  it('scaled to zero', async () => {
    const edit = without(({ metadata }) => /^dns-[ab]$/.test(metadata.name));
    const [finding] = await findingsOf(evidence(entry('10.96.0.53:53', '10.244.2.53:5353'), { edit }));
    expect(finding.summary).toMatch(/has no serving endpoint/);
  });

  it('of a deleted Service is found by its address, also without ServiceCIDR objects', async () => {
    const saved = () =>
      evidence(entry('10.96.0.99:53', '172.16.0.9:53'), { edit: without(({ kind }) => kind === 'ServiceCIDR') });
    const [finding] = await findingsOf(saved(), { targets: ['10.96.0.99:53/udp'] });
    expect(finding.next[0].command).toBe('kubectl proxy-doctor conntrack 10.96.0.99:53/udp --node node-1 --delete');
    expect(await findingsOf(saved(), { targets: ['shop/dns'] })).toEqual([]);
  });
});

describe('a look-alike', () => {
  const toSecond = entry('10.96.0.53:53', '10.244.2.53:5353');
  it.each([
    ['one-way traffic', toSecond, {}],
    [
      'a terminating endpoint that serves',
      toSecond,
      { edit: withConditions({ ready: false, serving: true, terminating: true }) },
    ],
    ['publishNotReadyAddresses', toSecond, { edit: withConditions({ ready: true, serving: false }) }],
    ['TCP', entry('10.96.0.53:53', '10.244.2.99:5353', { protocol: 'tcp      6', flag: '' }), {}],
    ['another port of the address', entry('192.0.2.53:123', '192.0.2.53:123'), {}],
    ["another host's node port", entry('198.18.0.12:30053', '198.18.0.12:30053'), {}],
    ['a node-local cache that answers', entry('10.96.0.53:53', '10.96.0.53:53', { flag: '' }), {}],
    [
      'a hostPort',
      entry('198.18.0.11:31000', '10.244.1.9:53'),
      { nat: '-A PREROUTING -p udp -m udp --dport 31000 -j DNAT --to-destination 10.244.1.9:53\n' },
    ],
    ["Docker's published port", entry('198.18.0.11:31000', '172.17.0.2:53'), {}],
  ])('%s stays quiet', async (_name, conntrack, options) => {
    expect(await findingsOf(evidence(conntrack, options))).toEqual([]);
  });

  it("stays quiet when another's rule for it could not have been seen", async () => {
    const source = evidence(entry('192.0.2.99:53', '10.244.2.99:5353'));
    const reading = await source.nextReading('node-1');
    source.nextReading = async () => ({ ...reading, gaps: { 'iptables-legacy': { reasonCode: 'truncated' } } });
    expect(await findingsOf(source)).toEqual([]);
  });
});

describe('several readings', () => {
  /** Answers each request for a reading at the time asked for, with the timer that the client's sending gives. */
  async function severityWith(timerAt, options = {}) {
    const client = podObject('shop/client', { status: { podIP: '10.244.1.7' } });
    const source = evidence('', { edit: (items) => [...items, client] });
    const template = await source.nextReading('node-1');
    source.nextReading = async (_node, time = 0) => ({
      ...template,
      origin: 'live',
      via: 'debug-pod',
      started: time,
      finished: time,
      outputs: [
        ...template.outputs.filter(({ name }) => !name.includes('conntrack')),
        {
          name: 'conntrack',
          kind: 'conntrack',
          text: entry('10.96.0.53:53', '10.244.2.99:5353', { timeout: timerAt(time / 1000) }),
        },
      ],
    });
    const [finding] = await findingsOf(source, { settleMs: 3000, ...options });
    return `${finding.severity} ${finding.confirmed}`;
  }

  it('confirm a client that keeps sending', async () => {
    expect(await severityWith(() => 29)).toBe('error true');
  });

  it('do not take a client that sends every ten seconds for idle', async () => {
    expect(await severityWith((seconds) => 30 - Math.ceil(seconds % 10))).toBe('error true');
  });

  it('do not take a long timer that falls below the short one for a new packet', () => {
    const socket = { ip: '10.96.0.53', port: 53 };
    const flow = (timeout) => ({ protocol: 'UDP', original: { source: socket, destination: socket }, timeout });
    const context = { previous: { finished: 0, flows: [flow(33)] }, state: { started: 5000, sysctls: new Map() } };
    expect(flowActivity(context)(flow(28))).toEqual({ state: 'idle' });
  });

  it('do not excuse the flow of a named client that has paused', async () => {
    expect(await severityWith((seconds) => 29 - Math.ceil(seconds), { client: 'shop/client' })).toBe('error true');
  });

  it('show a flow to be idle', async () => {
    expect(await severityWith((seconds) => 29 - Math.ceil(seconds))).toBe('info true');
  });
});
