import { describe, expect, it } from 'vitest';
import { KUBE_PROXY_CONVENTIONS as conventions } from '../../src/analysis/traffic/conventions.ts';
import { parseCidr } from '../../src/base/net/address.ts';
import { rulesetOf } from '../../src/kernel/ruleset.ts';
import { Host } from '../../src/kernel/walk/host.ts';
import { pipelineOf, walk, walkLater, walkReply } from '../../src/kernel/walk/index.ts';
import { stepsOf } from '../../src/kernel/walk/types.ts';

const SERVICE = { ip: '10.96.0.80', port: 80, protocol: 'TCP' };
const POD = { kind: 'pod', ip: '10.244.1.7' };
const ANYONE = { kind: 'outside', ip: '203.0.113.9', standsFor: { within: parseCidr('0.0.0.0/0'), except: [] } };
const route = (destination, device, gateway) => ({
  destination: parseCidr(destination),
  table: 'main',
  type: 'unicast',
  nextHops: [{ device, gateway }],
  metric: 0,
  text: '',
});
const host = {
  nodeIps: ['192.0.2.1'],
  isLocalPod: (ip) => ip.startsWith('10.244.1.'),
  addresses: [
    { ip: '192.0.2.1', prefix: 24, device: 'eth0' },
    { ip: '10.244.1.1', prefix: 24, device: 'cni0' },
    { ip: '10.244.1.0', prefix: 32, device: 'flannel.1' },
  ],
  network: {
    allTables: true,
    rules: undefined,
    devices: new Map(),
    neighbours: [],
    routes: [
      route('0.0.0.0/0', 'eth0', '192.0.2.254'),
      route('10.244.1.0/24', 'cni0'),
      route('10.244.2.0/24', 'flannel.1', '10.244.2.0'),
    ],
  },
};

/** A node that sends the Service to a pod elsewhere, with one more chain: in iptables if its rules look so. */
function node(hook = 'forward', rules = [], policy = 'accept') {
  const chain = (type, name, priority, texts, verdict = 'accept') => [
    `${type}-${name}`,
    { hook: { type, hook: name, priority, policy: verdict }, rules: texts },
  ];
  const dnat = ['ip daddr 10.96.0.80 dnat to 10.244.2.5:8080'];
  const isIptables = rules[0]?.startsWith('-');
  const chains = new Map([
    chain('nat', 'prerouting', -100, dnat),
    chain('nat', 'output', -100, dnat),
    chain('nat', 'postrouting', 100, ['iifname != "cni0" masquerade']),
    ...(isIptables ? [] : [chain('filter', hook, 0, rules, policy)]),
  ]);
  const tables = new Map([
    ['mangle', { chains: new Map([[hook.toUpperCase(), { policy: policy.toUpperCase(), rules }]]) }],
  ]);
  const ruleset = rulesetOf({
    nftables: [{ family: 'ip', name: 't', chains, sets: new Map() }],
    iptables: isIptables ? [{ family: 'IPv4', tables }] : [],
  });
  return pipelineOf(ruleset, { host, conventions, own: rulesetOf() });
}

const brief = (outcomes) =>
  outcomes
    .map(({ verdict, certain }) => (certain ? verdict : `${verdict}?`))
    .sort()
    .join();

describe('packet in, packet out', () => {
  it('gives the packet that leaves, with its device and next hop, and undoes both translations for the reply', () => {
    const [request] = walk(node(), ANYONE, SERVICE);
    expect(request.packet).toMatchObject({
      source: { ip: '10.244.1.0' },
      destination: { ip: '10.244.2.5', port: 8080 },
      egress: { link: { names: ['flannel.1'] }, gateway: '10.244.2.0' },
    });
    expect(walkReply(node(), request)[0].packet).toMatchObject({
      source: { ip: '10.96.0.80', port: 80 },
      destination: { ip: '203.0.113.9' },
      egress: { link: { names: ['eth0'] } },
    });
  });

  it.each([
    ['-p tcp -m tcp --tcp-flags FIN,SYN,RST,ACK SYN -j DROP', 'first'],
    ['-p tcp -m tcp ! --syn -j DROP', 'reply,later'],
    ['-m conntrack --ctdir REPLY -j DROP', 'reply'],
    ['-m conntrack --ctstate DNAT -j DROP', 'first,reply,later'],
    ['-m conntrack --ctstatus SEEN_REPLY -j DROP', 'reply,later'],
    ['-i flannel.1 -o cni0 -j DROP', 'reply'],
    ['tcp flags syn drop', 'first,reply'],
    ['tcp flags & (fin | syn | rst | ack) != syn drop', 'reply,later'],
    ['tcp flags syn,ack / syn,ack drop', 'reply'],
    ['tcp flags ! fin,syn drop', 'later'],
    ['ct direction original ct state established drop', 'later'],
    ['ct status & dnat == dnat drop', 'first,reply,later'],
    ['ct state & (established | related) == 0 drop', 'first'],
    ['ct state vmap { established : accept, new : drop } drop', 'first'],
    ['ip saddr 10.244.2.5 tcp sport 8080 drop', 'reply'],
    ['ct original ip daddr 10.96.0.80 drop', 'first,reply,later'],
  ])('%s drops: %s', (rule, phases) => {
    const [request] = walk(node(), POD, SERVICE);
    const firewalled = node('forward', [rule]);
    const all = [walk(firewalled, POD, SERVICE), walkReply(firewalled, request), walkLater(firewalled, request)].flat();
    expect(all.every(({ certain }) => certain)).toBe(true);
    expect(all.flatMap(({ verdict, phase }) => (verdict === 'drop' ? phase : [])).join()).toBe(phases);
  });

  it('finds the device of each address by the routes, where /proc does not name it', () => {
    const devices = new Map([['flannel.1', { name: 'flannel.1', kind: 'vxlan', up: true }]]);
    const fromProc = new Host({
      ...host,
      addresses: host.addresses.map(({ ip }) => ({ ip })),
      network: { ...host.network, devices },
    });
    expect(['10.244.2.5', '10.244.1.7', '203.0.113.9'].map((ip) => fromProc.sourceFor(ip))).toEqual([
      '10.244.1.0',
      '10.244.1.1',
      '192.0.2.1',
    ]);
  });

  it('shows the output hook the device from before DNAT, and postrouting the one after', () => {
    const fate = (hook, device) => brief(walk(node(hook, [`oifname "${device}" drop`]), { kind: 'node' }, SERVICE));
    expect([fate('output', 'eth0'), fate('output', 'flannel.1')]).toEqual(['drop', 'forward']);
    expect([fate('postrouting', 'eth0'), fate('postrouting', 'flannel.1')]).toEqual(['forward', 'drop']);
  });

  it.each([
    ['-m rpfilter --invert -j DROP', 'drop'],
    ['-m rpfilter --loose --invert -j DROP', 'untouched'],
    ['fib saddr . iif oif missing drop', 'drop'],
    ['fib saddr . mark . iif check missing drop', 'drop'],
    ['fib saddr . iif oif != 0 drop', 'untouched'],
    ['fib saddr oif 0 drop', 'untouched'],
  ])('%s goes by the route back', (rule, fromWrongDevice) => {
    const from = (device) =>
      brief(walk(node('prerouting', [rule]), { kind: 'peer', ip: '10.244.2.5', device }, { ...SERVICE, ip: POD.ip }));
    expect([from('eth0'), from('flannel.1')]).toEqual([fromWrongDevice, rule.includes('!= 0') ? 'drop' : 'untouched']);
  });
});

describe('a statement that decides nothing', () => {
  it.each([
    'log prefix "a b" level info flags tcp sequence,options flags ip options flags skuid flags ether',
    'log flags all',
    'log group 2 snaplen 64 queue-threshold 10',
    'counter name "seen"',
    'counter name tcp dport map { 80 : "http", 443 : "https" }',
    'ip dscp set cs1',
    'ip ecn set ect0 ip ttl set 64',
    'meta priority set 1:10',
    'meta mark set jhash ip saddr mod 2',
    'ct mark set ip dscp',
    'ct helper set "ftp"',
    'tcp option maxseg size set rt mtu',
    'update @seen { ip saddr timeout 1m }',
    'last used never',
    'dup to 192.0.2.9 device "eth0"',
    'xt target "LOG"',
  ])('%s hides no verdict', (statement) => {
    expect(brief(walk(node('forward', [statement], 'drop'), POD, SERVICE))).toBe('drop');
    expect(brief(walk(node('forward', [`tcp dport 8080 ${statement} drop`]), POD, SERVICE))).toBe('drop');
    expect(brief(walk(node('forward', [`${statement} accept`], 'drop'), POD, SERVICE))).toBe('forward');
  });
});

describe('doubt', () => {
  const banned = (count) => Array.from({ length: count }, (_, at) => `-s 45.0.${at >> 8}.${at & 255}/32 -j DROP`);

  it('never adds up to a certain drop, and a long list leaves a short result', () => {
    const outcomes = walk(node('forward', banned(2000)), ANYONE, SERVICE);
    expect(brief(outcomes)).toBe('drop?,forward?');
    expect(Math.max(...outcomes.map(({ trail }) => stepsOf(trail).length))).toBeLessThan(5);
  });

  it('does not hide a drop that every way meets, which is the way that assumes least', () => {
    const outcomes = walk(node('forward', banned(50), 'drop'), ANYONE, SERVICE);
    expect(brief(outcomes)).toBe('drop,drop');
    expect(outcomes.find(({ assumptions }) => assumptions === 0).trail.text).toBe('policy DROP');
  });

  it('about marks leaves the bits alone that no rule in doubt sets', () => {
    const marks = Array.from({ length: 200 }, (_, at) => `-s 45.0.0.${at}/32 -j MARK --set-xmark ${at}/0xff`);
    const fate = (rule) => brief(walk(node('forward', [...marks, rule]), ANYONE, SERVICE));
    expect(fate('-m mark --mark 0x0/0x100 -j DROP')).toBe('drop');
    expect(fate('-m mark --mark 0x100/0x100 -j DROP')).toBe('forward');
    expect(fate('-m mark --mark 0x7/0xff -j DROP')).toBe('drop?,forward?');
  });

  it.each(['-m statistic --mode random --probability 0.25 -j DROP', 'numgen random mod 100 < 25 drop'])(
    'is not chance: %s is certain for its share',
    (rule) => {
      const outcomes = walk(node('forward', [rule]), POD, SERVICE);
      expect(outcomes.map(({ verdict, certain, probability }) => [verdict, certain, probability]).sort()).toEqual([
        ['drop', true, 0.25],
        ['forward', true, 0.75],
      ]);
    },
  );
});
