// Every small way to damage a recorded dump. Whose line it is, and whether the damage matters, is told from the text.
import { type Files, pathOf } from './recordings.ts';

export interface Mutation {
  what: string;
  service: string;
  /** Some packet's fate changes. */
  matters: boolean;
  files: Files;
}

/** In the recordings a Service's number shows in each of its addresses and node ports. */
const SERVICES = ['', 'cart', 'dns', 'web', 'remote', 'agent', 'empty', 'leaving', 'zonal', 'signal'];
const NUMBERED = /10\.96\.1\.(\d)\b|192\.0\.2\.(\d)|\b30[01]0(\d)\b|10\.244\.\d\.(\d)\d\b|fd00:96::10(\d)/;

function serviceOf(line: string): string | undefined {
  const number = NUMBERED.exec(line)?.slice(1).find(Boolean);
  return number ? `shop/${SERVICES[Number(number)]}` : /shop\/[a-z]+/.exec(line)?.[0];
}

type Edit = [name: string, pattern: RegExp, replacement: string | ((...groups: string[]) => string)];

const nextPort = (_: string, before: string, port: string): string => `${before}${Number(port) + 1000}`;
const DROP: Edit = ['drop', /^.*$/, ''];

/** Points a rule at the API server's endpoint, which only IPv4 has. */
function retarget(text: string, pattern: RegExp, target: RegExp): Edit {
  return ['retarget', pattern, (_, before) => before + target.exec(text)?.[0]];
}

const EDITS: Record<string, (text: string) => Edit[]> = {
  iptables: (text) => [
    DROP,
    ['duplicate', /^.*$/, '$&\n$&'],
    ['change the port', /(--dport |--to-destination \S+:)(\d+)/, nextPort],
    ['change the probability', /--probability \S+/, '--probability 0.10000000009'],
    ['change the timeout', /--seconds \d+/, '--seconds 5'],
    ['change the mark', /-j KUBE-MARK-MASQ/, '-j MARK --set-xmark 0x20/0x20'],
    retarget(text, /(-j )KUBE-(?:SEP|SVC|SVL|EXT|XLB|FW)-\w+/, /(?<=^-A )KUBE-SEP-\w+(?=.*default\/kubernetes)/m),
  ],
  nftables: (text) => [
    ['drop', /^\t\t(?!\t|elements|type|comment|size|flags|timeout).*$/, ''],
    ['duplicate', /^\t\t(?!\t|elements|type|comment|size|flags|timeout).*$/, '$&\n$&'],
    ['drop an element', /^(\t\t(?:elements = \{|\t +)).*,$/, '$1'],
    ['change the port', /((?:tcp|udp|sctp) \. |dnat to \S+:)(\d+)/, nextPort],
    ['change the share', /mod (\d)/, (_, count) => `mod ${Number(count) + 1}`],
    ['change the mark', /jump mark-for-masquerade/, 'meta mark set meta mark | 0x00000020'],
    retarget(text, /(goto )(?:service|local|external|endpoint)-[^\s,]+/, /endpoint-\w+-default\/kubernetes\S+/),
  ],
  ipvs: () => [
    ['drop', /^-a.*$/, ''],
    ['change the port', /(-r \S+:)(\d+)/, nextPort],
    ['retarget', /-r 10\.244\.\d/, '-r 10.244.9'],
    ['set the weight to 0', /-w 1/, '-w 0'],
    ['raise the weight', /-w 1/, '-w 5'],
    ['change the forwarding', / -m /, ' -g '],
    ['end the persistence', / -p \d+/, ''],
  ],
  ipset: () => [DROP, ['change the port', /((?:tcp|udp|sctp):)(\d+)/, nextPort]],
};

const DUMPS: Record<string, RegExp> = {
  iptables: /\/iptables-.*-save/,
  nftables: /nft-list/,
  ipvs: /ipvsadm-save/,
  ipset: /ipset-save/,
};

/** Damage that no packet can tell, each with the reason. They are tried on `what`. */
const HARMLESS: [reason: string, pattern: RegExp][] = [
  ['the first copy decides', /^duplicate: (?!.*--probability)/],
  [
    'a backend on another node does not call from here',
    /^(drop|change the mark|swap).*(saddr|-s) 10\.244\.[23]\.\d\d\b/,
  ],
  ['the next rule marks or remembers, and goes on', /^swap.*(saddr 10\.244\.1\.31 jump|pod traffic|Redirect pods)/],
  [
    'a client is remembered by one backend only',
    /^swap.*(service-\S+ ip saddr @affinity\S+|-A KUBE-SVC.*-> )10\.244\.1\.31(?!.*statistic)/,
  ],
  ['affinity to the only backend', /^(drop|swap|change the timeout).*(local-.*@affinity|KUBE-(SVL|XLB).*rcheck)/],
  [
    'the firewall and the lack of a local backend each drop it',
    /^drop.*192\.0\.2\.4\/32.*(DROP|loadbalancer IP" -j KUBE-EXT)(?<!KUBE-SERVICES.*)/,
  ],
  ['nothing here filters health checks', /health check node port|HEALTH-CHECK/],
  ['every admitted source goes the same way', /^swap.*-A KUBE-FW.* -s /],
  ['round robin ignores weights', /^raise the weight/],
  ['persistence with the only backend', /^end the persistence.*:30003/],
  ['a Local node port returns before this set, and an empty one is refused', /^drop.*-NODE-PORT-TCP 3000[346]/],
  ['it is refused with or without a mark', /KUBE-CLUSTER-IP 10\.96\.1\.[56],/],
  ['the set guards only ports that no Service has', /IPVS-IPS/],
  ["the node's own packets meet IPVS before the firewall", /LOAD-BALANCER-SOURCE-IP/],
  ['it is only a comment', /^drop.*other traffic to/],
  ['the copy without a counter follows', /^drop.*nfacct|^retarget.*-p (udp|sctp).*nfacct/],
  [
    'any other port of a cluster IP is rejected too',
    /^(drop an element|change the port): no-endpoint-services.*10\.96\.1\.6/,
  ],
];

function isHarmless(what: string): boolean {
  return HARMLESS.some(([, pattern]) => pattern.test(what));
}

export function mutationsOf(files: Files, tool: keyof typeof EDITS): Mutation[] {
  const path = pathOf(files, DUMPS[tool]);
  const lines = files[path].split('\n');
  const end = lines.indexOf('table ip6 kube-proxy {');
  const edits = EDITS[tool](files[path]);
  const mutations: Mutation[] = [];
  let block = '';
  lines.forEach((line, at) => {
    block = tool === 'nftables' ? (/^\t(?:chain|set|map) (\S+)/.exec(line)?.[1] ?? block) : '';
    const chain = (text = ''): string | undefined => /^-A KUBE-(?:SEP|SVC|SVL|EXT|XLB|FW)-\w+/.exec(text)?.[0];
    const sibling = chain(line) && lines.find((other) => chain(other) === chain(line) && serviceOf(other));
    const service = /^\t(chain|set|map) /.test(line) ? undefined : serviceOf(`${block} ${sibling ?? line}`);
    if (!service || block === 'cluster-ips' || (end > 0 && at > end)) return;
    const add = (name: string, changed: string[]): void => {
      const what = `${name}: ${`${block} ${line.trim()}`.trim()}`;
      mutations.push({ what, service, matters: !isHarmless(what), files: { ...files, [path]: changed.join('\n') } });
    };
    for (const [name, pattern, replacement] of edits) {
      if (pattern.test(line)) add(name, lines.with(at, line.replace(pattern, replacement as string)));
    }
    const inNftChain = (text = ''): boolean =>
      /^(service|local|external|endpoint)-\w{8}-/.test(block) && /^\t\t/.test(text);
    const hasNext =
      tool === 'nftables'
        ? inNftChain(line) && inNftChain(lines[at + 1])
        : chain(line) && chain(line) === chain(lines[at + 1]);
    if (hasNext) add('swap with the next', lines.toSpliced(at, 2, lines[at + 1], line));
  });
  return mutations;
}
