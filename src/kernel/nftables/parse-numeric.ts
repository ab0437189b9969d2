// `nft -n` prints numbers where it otherwise prints names. This puts the names back.
import type { NftSet, NftTable } from '../types.ts';

type NamesByNumber = Record<number, string>;

const PROTOCOLS: NamesByNumber = { 1: 'icmp', 6: 'tcp', 17: 'udp', 58: 'ipv6-icmp', 132: 'sctp' };

const NAMES: Record<string, NamesByNumber> = {
  'meta l4proto': PROTOCOLS,
  'ip protocol': PROTOCOLS,
  'ip6 nexthdr': PROTOCOLS,
  'ct state': { 1: 'invalid', 2: 'established', 4: 'related', 8: 'new', 64: 'untracked' },
  'ct status': { 4: 'assured', 16: 'snat', 32: 'dnat' },
  'addr type': { 1: 'unicast', 2: 'local', 3: 'broadcast', 5: 'multicast' },
  'with icmp': {
    0: 'net-unreachable',
    1: 'host-unreachable',
    3: 'port-unreachable',
    10: 'host-prohibited',
    13: 'admin-prohibited',
  },
  'with icmpx': { 0: 'no-route', 1: 'port-unreachable', 2: 'host-unreachable', 3: 'admin-prohibited' },
};

const NUMERIC = new RegExp(
  `(?<!\\. )(${Object.keys(NAMES).join('|')}) ((?:!= )?)(\\d[\\dx,]*|\\{ \\d[\\dx, ]* \\})(?= |$)`,
  'g',
);

const named = (numbers: string, names: NamesByNumber): string =>
  numbers.replace(/\w+/g, (number) => names[Number(number)] ?? number);

function nameProtocols(set: NftSet): void {
  const at = set.keyType.split(' . ').indexOf('inet_proto');
  const [first = ''] = set.elements.keys();
  if (!/^\d+$/.test(first.split(' . ')[at] ?? '')) return;
  const rename = <Value>([key, value]: [string, Value]): [string, Value] => [
    key
      .split(' . ')
      .map((part, index) => (index === at ? named(part, PROTOCOLS) : part))
      .join(' . '),
    value,
  ];
  set.elements = new Map([...set.elements].map(rename));
  if (set.elementComments) set.elementComments = new Map([...set.elementComments].map(rename));
}

/** Changes the table in place. */
export function withNames(table: NftTable): NftTable {
  for (const set of table.sets.values()) nameProtocols(set);
  for (const chain of table.chains.values()) {
    chain.rules = chain.rules.map((rule) =>
      rule.replace(
        NUMERIC,
        (_, key: string, not: string, numbers: string) => `${key} ${not}${named(numbers, NAMES[key] as NamesByNumber)}`,
      ),
    );
  }
  return table;
}
