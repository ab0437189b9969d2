// One network namespace, as each tool prints it.
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { reprint } from '../../src/evidence/capture/reprint.ts';
import { parseReading } from '../../src/evidence/reading.ts';
import { lookupRoute } from '../../src/kernel/network/lookup.ts';
import { printDevice, printRoute, printRoutingRule } from '../../src/kernel/network/print.ts';
import { fixture } from '../support/cli.ts';

const text = (name) => readFileSync(fixture(`routing/forms/${name}`), 'utf8');
const parse = (...outputs) => parseReading({ node: 'n', outputs, gaps: {}, notes: [] });
/** Under a name that says nothing. */
const saved = (...names) => parse(...names.map((name, at) => ({ name: `${at}.txt`, text: text(name) })));
const ours = (kind, name) => parse({ name: kind, kind, text: text(name) });

function answer({ network }, destination) {
  const result = lookupRoute(network, { destination });
  const hop = result.route?.nextHops[0];
  return hop ? `${hop.gateway ?? ''} ${hop.device}`.trim() : result.kind;
}

describe('routes', () => {
  it.each([
    [['ip-route-all.txt', 'ip-rule.txt']],
    [['ip-route-all.json', 'ip-rule.json']],
    [['busybox-ip-route.txt', 'ip-rule.txt']],
    [['ip-route.txt', 'ip-6-route.txt']],
    [['route-n.txt', 'route-6-n.txt']],
  ])('give the same answers from %s', (names) => {
    const state = saved(...names);
    expect([state.gaps.routes, state.notes]).toEqual([undefined, []]);
    const asked = ['10.244.2.7', '10.244.1.9', '10.244.9.1', '10.9.1.1', '8.8.8.8', 'fd00:7::1', '2001:db8::1'];
    expect(asked.map((ip) => answer(state, ip))).toEqual([
      ...['10.244.2.0 flannel.1', 'cni0', 'no-route', 'no-route', '198.18.0.1 eth0'],
      ...['no-route', 'fd00:18::1 eth0'],
    ]);
  });

  it('are the same in text and in JSON', () => {
    const [plain, json] = ['txt', 'json'].map((form) => saved(`ip-route-all.${form}`, `ip-rule.${form}`).network);
    expect(json.routes.map(printRoute)).toEqual(plain.routes.map(printRoute));
    expect(json.rules.map(printRoutingRule)).toEqual(plain.rules.map(printRoutingRule));
    expect(plain.routes.map(printRoute)).toContain('10.5.0.0/16 via fd00:18::1 dev eth0 mtu 1300');
  });

  it('from /proc prove nothing where another table has a say', () => {
    const state = ours('routes', 'proc-routes.txt');
    expect(['10.244.2.7', '198.18.0.11', 'fd00:6::1'].map((ip) => answer(state, ip))).toEqual([
      'unknown',
      'local',
      'fd00:18::2 eth0',
    ]);
    expect(state.network.routes.map(printRoute)).toContain('throw 10.8.0.0/16');
  });

  it.each([
    ['cut', text('ip-route.txt').split('\n').slice(0, 3).join('\n'), 'truncated'],
    ['filtered', `$ ip route | grep 10.244\n10.244.2.0/24 via 10.244.2.0 dev flannel.1 onlink\n`, 'filtered'],
    ['given by name', text('route-n.txt').replace(/^0\.0\.0\.0 +198\.18\.0\.1/m, 'default _gateway'), 'not-numeric'],
  ])('are not used when %s', (_, content, reasonCode) => {
    const state = parse({ name: 'routes.txt', text: content });
    expect([state.gaps.routes?.reasonCode, answer(state, '10.244.2.7')]).toEqual([reasonCode, 'unknown']);
  });
});

it('tells the family of a listing of policy rules', () => {
  const families = (name) => [...new Set(saved(name).network.rules.map(({ family }) => family))];
  expect([families('ip-rule.txt'), families('ip-6-rule.txt')]).toEqual([['IPv4'], ['IPv6']]);
});

describe('devices', () => {
  const printed = ({ network }, name) =>
    printDevice(network.devices.get(name), 0)
      .replace(/link\/ether \S+/, 'MAC')
      .replace(/\s+/g, ' ');

  it.each(['ip-d-link.txt', 'ip-d-link.json'])('have their settings in %s', (name) => {
    const state = saved(name);
    expect([state.gaps.links, state.notes]).toEqual([undefined, []]);
    expect(printed(state, 'flannel.1')).toBe(
      '1: flannel.1: <UP> mtu 1450 MAC vxlan id 1 local 198.18.0.11 dev eth0 dstport 8472 nolearning',
    );
    expect(printed(state, 'veth2')).toBe('1: veth2: <UP> mtu 1500 master cni0 MAC veth bridge_slave hairpin on');
  });

  it("have all but a tunnel's id and source in /sys", () => {
    const state = ours('links', 'sys-class-net.txt');
    expect(printed(state, 'flannel.1')).toBe('1: flannel.1: <UP> mtu 1450 MAC vxlan dev eth0 dstport 8472');
    expect(printed(state, 'veth2')).toBe(printed(saved('ip-d-link.txt'), 'veth2'));
  });

  it.each(['ip-address.txt', 'ip-br-link.txt'])('are also read from %s', (name) => {
    const { devices } = saved(name).network;
    expect([devices.get('flannel.1'), devices.get('cni0')]).toMatchObject([
      { kind: 'vxlan', up: true },
      { kind: 'bridge' },
    ]);
  });
});

it('reads neighbours and forwarding entries in each form', () => {
  const neighbour = { ip: '10.244.2.0', device: 'flannel.1', mac: '02:00:00:00:02:02', state: 'PERMANENT' };
  for (const name of ['ip-neigh.txt', 'ip-neigh.json', 'proc-arp.txt']) {
    const { neighbours, neighbourFamilies } = saved(name).network;
    expect(neighbours).toContainEqual(neighbour);
    expect(neighbourFamilies.includes('IPv6')).toBe(name !== 'proc-arp.txt');
  }
  for (const state of [saved('bridge-fdb.txt'), saved('bridge-fdb.json'), ours('fdb', 'ip-bridge-neigh.txt')]) {
    expect(state.gaps.fdb).toBeUndefined();
    expect(state.network.forwarding.filter(({ remote }) => remote)).toEqual([
      { mac: neighbour.mac, device: 'flannel.1', remote: '198.18.0.12' },
    ]);
  }
});

it('reads a terminal session with all of them, and prints it so that it reads the same again', () => {
  const commands = {
    'ip route show table all': 'ip-route-all',
    'ip rule': 'ip-rule',
    'ip -d link': 'ip-d-link',
    'ip neigh': 'ip-neigh',
    'bridge fdb': 'bridge-fdb',
  };
  const session = Object.entries(commands).map(
    ([command, name]) => `root@node-1:~# ${command}\n${text(`${name}.txt`)}`,
  );
  const state = parse({ name: 'session.log', text: session.join('').replaceAll('\n', '\r\n') });
  expect(['routes', 'routing-rules', 'links', 'neighbours', 'fdb'].filter((kind) => state.gaps[kind])).toEqual([]);
  expect(reprint(state).outputs).toEqual(
    reprint(saved(...Object.values(commands).map((name) => `${name}.txt`))).outputs,
  );
  expect(reprint(parseReading(reprint(state))).outputs).toEqual(reprint(state).outputs);
});
