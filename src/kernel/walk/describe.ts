import type { Field, Match } from '../rule.ts';
import type { Location } from './types.ts';

/** `iptables-nft nat KUBE-SERVICES`, `nftables ip kube-proxy services`, `ipvs -t 10.96.0.1:443`. */
export function describeLocation({ store, family, table, name }: Location): string {
  const tool = family === 'IPv6' ? store.replace('iptables', 'ip6tables') : store;
  return [tool, table, name].filter(Boolean).join(' ');
}

const FIELD_WORDS: Partial<Record<Field, string>> = {
  iif: 'the incoming interface',
  oif: 'the outgoing interface',
  saddr: 'the source address',
  sport: 'the source port',
  daddr: 'the destination address',
  dport: 'the destination port',
  'original-saddr': "the client's address",
  'original-sport': "the client's port",
  mark: "the packet's mark",
  'ct-mark': "the connection's mark",
  'ct-state': "the connection's state",
  'daddr-type-on-iif': 'the incoming interface',
  property: 'whether the packet was bridged',
};

/** What an undecided match depends on. */
export function doubtOf(match: Match): string {
  if (match.kind === 'unknown') return `\`${match.text}\``;
  if (match.kind === 'ipset') return `ipset ${match.set}`;
  if (match.kind === 'remembered') return `the recent list ${match.list}`;
  if (match.kind === 'lookup' && typeof match.set === 'string') return `set @${match.set}`;
  const fields = match.kind === 'lookup' ? match.fields : 'field' in match ? [match.field] : [];
  return fields.map((field) => FIELD_WORDS[field] ?? field).join(' and ');
}
