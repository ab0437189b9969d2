import type { Ruleset } from './types.ts';

export function rulesetOf(parts: Partial<Ruleset> = {}): Ruleset {
  return { iptables: [], nftables: [], virtualServers: [], ipsets: new Map(), addresses: [], ...parts };
}

export function mergeRulesets(rulesets: Ruleset[]): Ruleset {
  return {
    iptables: rulesets.flatMap(({ iptables }) => iptables),
    nftables: rulesets.flatMap(({ nftables }) => nftables),
    virtualServers: rulesets.flatMap(({ virtualServers }) => virtualServers),
    ipsets: new Map(rulesets.flatMap(({ ipsets }) => [...ipsets])),
    addresses: rulesets.flatMap(({ addresses }) => addresses),
  };
}
