// Which parts of a node's rules are not known to be whole. Nothing can be called missing from those.

import type { IptablesRules, Ruleset } from '../../../kernel/types.ts';
import type { Gap, NodeState } from '../../../model/evidence.ts';
import type { Tool } from '../compare/types.ts';
import type { ProxyMode } from '../config/types.ts';
import { isProgrammed } from './actual.ts';

export interface UnreadPart {
  tool: Tool;
  /** Undefined for all of the tool's tables. */
  table?: string;
  gap: Gap;
}

function unreadIptables({ gaps, rules: all }: NodeState, rules: IptablesRules): UnreadPart[] {
  const command = rules.family === 'IPv4' ? 'iptables' : 'ip6tables';
  const either = [gaps[`${command}-nft`], gaps[`${command}-legacy`]].filter((gap) => gap !== undefined);
  const flawed = either.find(({ reasonCode }) => reasonCode !== 'not-collected');
  const own = rules.backend ? gaps[`${command}-${rules.backend}`] : flawed;
  if (isProgrammed(rules)) {
    const isWhole = (table: string): boolean => rules.tables.has(table) && !rules.tables.get(table)?.partial;
    return own
      ? ['nat', 'filter'].flatMap((table) => (isWhole(table) ? [] : { tool: 'iptables', table, gap: own }))
      : [];
  }
  // The wrong backend looks just like this. Unless the other family shows which is in use, both must have been read.
  const isInUse = rules.backend && all.iptables.some((other) => other.backend === rules.backend && isProgrammed(other));
  const gap = isInUse ? own : (flawed ?? either[0]);
  return gap ? [{ tool: 'iptables', gap }] : [];
}

export function unreadParts(state: NodeState, mode: ProxyMode, found: Ruleset): UnreadPart[] {
  const unread = (tool: 'nftables' | 'ipvs' | 'ipset' | 'addresses'): UnreadPart[] => {
    const gap = state.gaps[tool];
    return gap ? [{ tool, gap }] : [];
  };
  if (mode === 'nftables') return found.nftables.some(({ partial }) => !partial) ? [] : unread('nftables');
  const iptables = unreadIptables(state, found.iptables[0] as IptablesRules);
  return mode === 'ipvs' ? [...unread('ipvs'), ...iptables, ...unread('ipset'), ...unread('addresses')] : iptables;
}
