// One spelling for rules that mean the same, whichever release of a tool printed them.

import { formatCidr, parseCidr } from '../../../base/net/address.ts';
import { parseProtocol } from '../../../base/net/socket.ts';
import { parseIptablesOptions } from '../../../kernel/iptables/options.ts';
import { formatAddressSet } from '../../../kernel/nftables/intervals.ts';

const LONG_OPTIONS: Record<string, string> = {
  '--source': '-s',
  '--destination': '-d',
  '--protocol': '-p',
  '--in-interface': '-i',
  '--jump': '-j',
  '--destination-port': '--dport',
  '--to': '--to-destination',
};

/** Options that only state a default. `-m NAME` is dropped too, since the match's options imply it. */
const IMPLIED =
  /^(-m |-c |--rsource$|--mask (255\.){3}255$|--mask (ffff:){7}ffff$|--reject-with icmp6?-port-unr|-[sd] \S+\/0$)/;

const hex = (text = ''): string => (Number.isNaN(Number(text)) ? text : `0x${Number(text).toString(16)}`);

function canonicalOption(name: string, value: string): string {
  switch (name) {
    case '-s':
    case '-d':
    case '--vaddr': {
      const cidr = parseCidr(value);
      return `${name} ${cidr ? formatCidr(cidr) : value}`;
    }
    case '-p':
    case '--vproto':
      return `${name} ${parseProtocol(value) ?? value}`;
    case '--probability':
      return `${name} ${Number(value).toFixed(6)}`;
    case '--ctstate':
      return `${name} ${value.split(',').sort().join(',')}`;
    case '--or-mark':
      return `--set-xmark ${hex(value)}/${hex(value)}`;
    case '--xor-mark':
      return `--set-xmark ${hex(value)}/0x0`;
    case '--mark':
    case '--set-xmark':
      return `${name} ${value.split('/').map(hex).join('/')}`;
    default:
      return `${name} ${value}`.trimEnd();
  }
}

/** Matches that kube-proxy uses. Any other is kept by name, since it may have no options. */
const KNOWN_MATCHES = /^-m (tcp|udp|sctp|comment|conntrack|mark|addrtype|statistic|recent|set|physdev|ipvs|nfacct)$/;

export function canonicalIptablesRule(rule: string, withComments = true): string {
  return parseIptablesOptions(rule)
    .filter(({ name }) => withComments || name !== '--comment')
    .map(
      ({ negated, name, values }) =>
        (negated ? '! ' : '') + canonicalOption(LONG_OPTIONS[name] ?? name, values.join(' ')),
    )
    .filter((option) => (option.startsWith('-m ') ? !KNOWN_MATCHES.test(option) : !IMPLIED.test(option)))
    .sort()
    .join(' ');
}

const PROTOCOL = '(tcp|udp|sctp|6|17|132)';
const protocolName = (text: string): string => parseProtocol(text)?.toLowerCase() ?? text;

const NFT_REWRITES: [RegExp, (...groups: string[]) => string][] = [
  [/\bcounter( packets \d+ bytes \d+| name \S+)? /g, () => ''],
  [/"/g, () => ''],
  [/\b0x[0-9a-f]+\b/g, (number) => String(Number(number))],
  [/\bmeta mark\b/g, () => 'mark'],
  [/\bmark (!= )?0\/1\b/g, (_, negated) => `mark & ${2 ** 31} ${negated ? '!=' : '=='} 0`],
  [/\bmark ! (\d+)/g, (_, bits) => `mark & ${bits} == 0`],
  [/\bmark & (\d+) 0\b/g, (_, bits) => `mark & ${bits} == 0`],
  [/\bct state 8\b/g, () => 'ct state new'],
  [/\bct status 32\b/g, () => 'ct status dnat'],
  [/\b(fib [sd]addr type) 2\b/g, (_, key) => `${key} local`],
  [/\breject with icmp(v6|x)? (type )?(port-unreachable|3|4)\b/g, () => 'reject'],
  [/\bmasquerade random,fully-random\b/g, () => 'masquerade fully-random'],
  [/\bdnat ip6? (addr \. port )?to\b/g, () => 'dnat to'],
  [
    new RegExp(`\\b(?:meta l4proto|ip protocol|ip6 nexthdr) ${PROTOCOL}\\b`, 'g'),
    (_, name) => `l4 ${protocolName(name)}`,
  ],
  [/\bl4 (\w+) (?:th|\1) dport\b/g, (_, name) => `${name} dport`],
  [
    /\b([sd]addr (?:!= )?)(?:\{ ([^}]*) \}|([0-9a-f]*[.:][0-9a-f.:/-]+))/g,
    (whole, key, members, one) => {
      const merged = formatAddressSet((members ?? one).split(/,\s*/));
      return merged === undefined ? whole : key + merged;
    },
  ],
  [
    /\bmap \{ (\d+ : [^}]*) \}|\bvmap \{ (\d+ : [^}]*) \}/g,
    (whole, map, vmap) => {
      const entries = (map ?? vmap)
        .split(', ')
        .sort((left, right) => Number.parseInt(left, 10) - Number.parseInt(right, 10));
      return `${whole.slice(0, whole.indexOf('{'))}{ ${entries.join(', ')} }`;
    },
  ],
];

export function canonicalNftRule(rule: string): string {
  const at = rule.lastIndexOf(' comment "');
  const statements = at < 0 ? rule : rule.slice(0, at);
  const rewritten = NFT_REWRITES.reduce((text, [pattern, rewrite]) => text.replace(pattern, rewrite), statements);
  return at < 0 ? rewritten : rewritten + rule.slice(at);
}

/** kube-proxy leaves an element's comment as it is when the element passes to another Service. */
export function canonicalNftElement(element: string): string {
  return element
    .replace(/ comment "[^"]*"/, '')
    .replaceAll('"', '')
    .replace(/(^|\. )(6|17|132)(?= \. )/, (_, before, number) => before + protocolName(number));
}
