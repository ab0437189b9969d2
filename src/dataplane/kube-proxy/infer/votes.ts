import type { Family } from '../../../base/net/address.ts';
import { groupBy } from '../../../base/util.ts';
import type { IptablesRules, NftTable, Ruleset } from '../../../kernel/types.ts';

/** Enough votes that a few wrong rules cannot win, and few enough to be cheap on the largest node. */
export const MAX_VOTES = 200;

/** The most common value. `fallback` loses a tie, because a rule that was deleted also votes for it. */
export function majority<Value>(votes: Value[], fallback?: Value): Value | undefined {
  const counts = [...groupBy(votes, (vote) => vote)].map(([value, same]) => ({
    value,
    weight: same.length - (value === fallback ? 0.5 : 0),
  }));
  return counts.sort((left, right) => right.weight - left.weight)[0]?.value;
}

export function chainRules(rules: IptablesRules | undefined, table: string, chain: string): string[] {
  return rules?.tables.get(table)?.chains.get(chain)?.rules ?? [];
}

export function hasChain(rules: IptablesRules | undefined, table: string, chain: string): boolean {
  return rules?.tables.get(table)?.chains.has(chain) ?? false;
}

/** Of the two backends, the one with more of kube-proxy's rules. */
export function proxyIptables({ iptables }: Ruleset, family: Family): IptablesRules | undefined {
  const size = (rules: IptablesRules): number =>
    chainRules(rules, 'nat', 'KUBE-SERVICES').length + chainRules(rules, 'filter', 'KUBE-FORWARD').length;
  return iptables.filter((rules) => rules.family === family).sort((left, right) => size(right) - size(left))[0];
}

export function proxyTable({ nftables }: Ruleset, family: Family): NftTable | undefined {
  return nftables.find((table) => table.name === 'kube-proxy' && table.family === (family === 'IPv4' ? 'ip' : 'ip6'));
}
