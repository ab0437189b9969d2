// Random Services, and random rules of others' that catch their traffic.
import fc from 'fast-check';
import { endpointSlice, nodeAddress, service } from '../lab/index.ts';

export const REMOTE_BACKENDS = ['10.244.4.2', '10.244.4.3'];
export const FOREIGN_BACKEND = '10.244.4.9';
export const toIpv6 = (ip) => ip.replace(/^10\.244\.(\d+)\./, 'fd00:244:$1::').replace(/^198\.18\.0\./, 'fd00:18::');
/** The first is inside the source ranges. Each node has its own, so that replies can be routed through it. */
export const outsiders = (n) => [`203.0.113.${n}`, `198.51.100.${n}`];

const serviceShape = fc.record({
  type: fc.constantFrom('ClusterIP', 'NodePort', 'LoadBalancer', 'LoadBalancer'),
  protocol: fc.constantFrom('TCP', 'UDP'),
  states: fc.array(fc.constantFrom('ready', 'ready', 'ready', 'absent', 'absent', 'unready', 'terminating'), {
    minLength: 4,
    maxLength: 4,
  }),
  empty: fc.constantFrom(true, false, false, false, false, false, false),
  internalLocal: fc.constantFrom(true, false, false, false),
  externalLocal: fc.boolean(),
  externalIp: fc.constantFrom(true, false, false),
  ranges: fc.boolean(),
  affinity: fc.constantFrom(true, false, false, false, false),
  dualStack: fc.constantFrom(true, false, false),
});

/** Services whose backends are a pod on node `n`, that node itself, and two pods elsewhere. */
export function randomServices(n, count, seed) {
  const pool = [
    { address: `10.244.${n}.2` },
    { address: nodeAddress(n), node: n },
    ...REMOTE_BACKENDS.map((address) => ({ address })),
  ];
  return fc.sample(serviceShape, { numRuns: count, seed, unbiased: true }).map((shape, at) => {
    const { type, protocol, dualStack } = shape;
    const name = `s${at}`;
    const [port, nodePort] = [1000 + at, type === 'ClusterIP' ? undefined : 30000 + at];
    const ports = [{ name: 'p', protocol, port, targetPort: 8080, nodePort }];
    const clusterIPs = [`10.96.0.${100 + at}`, ...(dualStack ? [`fd00:96::${100 + at}`] : [])];
    const externalIPs = shape.externalIp ? [`192.0.2.${100 + at}`] : [];
    const balancers = type === 'LoadBalancer' ? [`192.0.2.${200 + at}`] : [];
    const endpoints = pool.flatMap((backend, index) => {
      const state = shape.empty ? 'absent' : shape.states[index];
      return state === 'absent'
        ? []
        : [
            {
              ...backend,
              ready: state === 'ready',
              serving: state !== 'unready',
              terminating: state === 'terminating',
            },
          ];
    });
    const spec = {
      type,
      ports,
      clusterIPs,
      clusterIP: clusterIPs[0],
      externalIPs,
      ipFamilyPolicy: dualStack ? 'RequireDualStack' : 'SingleStack',
      internalTrafficPolicy: shape.internalLocal ? 'Local' : 'Cluster',
      externalTrafficPolicy: type !== 'ClusterIP' && shape.externalLocal ? 'Local' : undefined,
      loadBalancerSourceRanges: balancers.length > 0 && shape.ranges ? ['203.0.113.0/24'] : undefined,
      sessionAffinity: shape.affinity ? 'ClientIP' : 'None',
    };
    const status = { loadBalancer: { ingress: balancers.map((ip) => ({ ip })) } };
    const inIpv6 = endpoints.map((endpoint) => ({ ...endpoint, address: toIpv6(endpoint.address) }));
    return {
      objects: [
        { ...service(name, spec), ...(balancers.length > 0 && { status }) },
        endpointSlice(name, endpoints, { ports, addressType: 'IPv4' }),
        ...(dualStack ? [endpointSlice(name, inIpv6, { ports, addressType: 'IPv6' })] : []),
      ],
      affinity: shape.affinity,
      doors: [
        ...clusterIPs.map((ip) => ({ ip, port, protocol, external: false })),
        ...[...externalIPs, ...balancers].map((ip) => ({ ip, port, protocol, external: true })),
        ...(nodePort ? [{ ip: nodeAddress(n), port: nodePort, protocol, external: true }] : []),
      ],
    };
  });
}

const PLACES = [
  ['raw', 'PREROUTING', ['DROP', 'NOTRACK']],
  ['raw', 'OUTPUT', ['DROP']],
  ['mangle', 'PREROUTING', ['DROP', 'MARK']],
  ['mangle', 'FORWARD', ['DROP', 'MARK']],
  ['mangle', 'POSTROUTING', ['DROP']],
  ['nat', 'PREROUTING', ['DNAT', 'ACCEPT']],
  ['nat', 'OUTPUT', ['DNAT', 'ACCEPT']],
  ['nat', 'POSTROUTING', ['MASQUERADE']],
  ['filter', 'INPUT', ['DROP', 'REJECT']],
  ['filter', 'FORWARD', ['DROP', 'REJECT']],
  ['filter', 'OUTPUT', ['DROP', 'REJECT']],
];
const NFT_PRIORITIES = {
  raw: [-300, -250],
  mangle: [-150, -105, 10],
  nat: [-150, -110, -90],
  filter: [-120, -95, 0, 110],
};
const ACTIONS = {
  DROP: ['-j DROP', 'drop'],
  REJECT: ['-j REJECT', 'reject'],
  ACCEPT: ['-j ACCEPT', 'accept'],
  NOTRACK: ['-j CT --notrack', 'notrack'],
  MARK: ['-j MARK --or-mark 0x4000', 'meta mark set meta mark | 0x4000'],
  DNAT: [`-j DNAT --to-destination ${FOREIGN_BACKEND}:8080`, `dnat ip to ${FOREIGN_BACKEND}:8080`],
  MASQUERADE: ['-j MASQUERADE', 'masquerade'],
};

function extraMatches(n, chain) {
  const inbound = /PREROUTING|INPUT|FORWARD/.test(chain);
  return [
    ['', ''],
    ['', ''],
    [`-s 10.244.${n}.0/24`, `ip saddr 10.244.${n}.0/24`],
    ['! -s 10.244.0.0/16', 'ip saddr != 10.244.0.0/16'],
    ['-m set --match-set FOREIGN src', `ip saddr { ${outsiders(n)[0]}, 10.244.${n}.3-10.244.${n}.9 }`],
    ['-m mark --mark 0x4000/0x4000', 'meta mark & 0x4000 == 0x4000'],
    ['-m addrtype --dst-type LOCAL', 'fib daddr type local'],
    inbound ? ['-i cni+', 'iifname "cni*"'] : ['-o eth0', 'oifname "eth0"'],
    /PREROUTING|INPUT/.test(chain) ? ['-i eth0', 'iifname "eth0"'] : ['-o cni0', 'oifname "cni0"'],
  ];
}

/** A script that adds rules for requests. Each names a frontend, or a backend of one, so that none catches the API's traffic. */
export function randomForeignRules(n, doors, count, seed) {
  const shape = fc.record({
    store: fc.constantFrom('iptables-nft', 'iptables-legacy', 'nft'),
    place: fc.constantFrom(...PLACES),
    door: fc.constantFrom(...doors.filter(({ ip }) => !ip.includes(':'))),
    translated: fc.boolean(),
    pick: fc.nat(10_000),
  });
  const lines = fc
    .sample(shape, { numRuns: count, seed, unbiased: true })
    .map(({ store, place, door, translated, pick }, at) => {
      const [table, chain, actions] = place;
      const choose = (items, salt) => items[Math.floor(pick / salt) % items.length];
      const action = choose(actions, 1);
      const protocol = door.protocol.toLowerCase();
      const isLate = table !== 'raw' && (/FORWARD|POSTROUTING/.test(chain) || (table === 'filter' && translated));
      const match = isLate
        ? [
            `-p ${protocol} --dport 8080 -m conntrack --ctorigdst ${door.ip} --ctorigdstport ${door.port}`,
            `${protocol} dport 8080 ct original ip daddr ${door.ip} ct original proto-dst ${door.port}`,
          ]
        : [
            `-d ${door.ip} -p ${protocol} -m multiport --dports 9,${door.port}`,
            `ip daddr ${door.ip} ${protocol} dport { 9, ${door.port} }`,
          ];
      const extra = choose(extraMatches(n, chain), 2);
      if (store !== 'nft') return `${store} -t ${table} -I ${chain} ${match[0]} ${extra[0]} ${ACTIONS[action][0]}`;
      const base = `type ${table === 'nat' ? 'nat' : 'filter'} hook ${chain.toLowerCase()} priority ${choose(NFT_PRIORITIES[table], 16)}`;
      return `nft 'add chain inet foreign c${at} { ${base}; }; add rule inet foreign c${at} ${match[1]} ${extra[1]} counter ${ACTIONS[action][1]}'`;
    });
  const set = [outsiders(n)[0], `10.244.${n}.3`].map((ip) => `ipset add FOREIGN ${ip}`);
  return ['nft add table inet foreign', 'ipset create FOREIGN hash:net', ...set, ...lines].join('\n');
}

/** A script that drops replies of some frontends, by their device or by the source that they have at that point. */
export function randomReplyRules(doors, count, seed) {
  const shape = fc.record({
    hook: fc.constantFrom('prerouting', 'input', 'forward', 'output', 'postrouting'),
    priority: fc.constantFrom(-150, 0, 110),
    door: fc.constantFrom(...doors.filter(({ ip }) => !ip.includes(':'))),
    device: fc.constantFrom('eth0', 'cni0', 'lo'),
    by: fc.constantFrom('device', 'device', 'backend port', 'frontend port'),
  });
  const lines = fc
    .sample(shape, { numRuns: count, seed, unbiased: true })
    .map(({ hook, priority, door, device, by }, at) => {
      const protocol = door.protocol.toLowerCase();
      const side = hook === 'prerouting' || hook === 'input' ? 'iifname' : 'oifname';
      const match =
        by === 'device' ? `${side} "${device}"` : `${protocol} sport ${by === 'backend port' ? 8080 : door.port}`;
      const replies = `meta l4proto ${protocol} ct direction reply ct original ip daddr ${door.ip} ct original proto-dst ${door.port}`;
      return `add chain ip replies c${at} { type filter hook ${hook} priority ${priority}; }; add rule ip replies c${at} ${replies} ${match} drop`;
    });
  return `nft 'add table ip replies; ${lines.join('; ')}'`;
}
