// Infers how kube-proxy detects pod traffic, and what it masquerades. Each Service port's rules give one vote.

import { FAMILIES, type Family, familyOf, parseCidr } from '../../../base/net/address.ts';
import type { Ruleset } from '../../../kernel/types.ts';
import type { Settings } from '../config/config.ts';
import type { ProxyMode } from '../config/types.ts';
import { chainRules, MAX_VOTES, majority, proxyIptables, proxyTable } from './votes.ts';

const NONE = 'none';
const ALL = 'all';

/** Each vote is a CIDR, an interface (a prefix ends in `+`), `none`, or for the cluster IP's mark `all`. */
interface Votes {
  clusterIpMarks: string[];
  podShortCircuits: string[];
}

const iptablesSource = (rule: string): string | undefined =>
  /(?:^| )-[si] (\S+)/.exec(rule.split(' -m ')[0] ?? '')?.[1];

function nftSource(rule: string): string | undefined {
  const match = /(?:ip6? saddr|iif(?:name)?) (?:!= )?"?([^\s"@]+)/.exec(rule);
  return match?.[1]?.replace(/\*$/, '+');
}

function iptablesVotes(ruleset: Ruleset, family: Family): Votes {
  const rules = proxyIptables(ruleset, family);
  const tally: Votes = { clusterIpMarks: [], podShortCircuits: [] };
  for (const rule of chainRules(rules, 'nat', 'KUBE-SERVICES')) {
    if (tally.clusterIpMarks.length === MAX_VOTES) break;
    const [, destination, chain] = /^(-d \S+) .*cluster IP.* -j (KUBE-SV[CL]-\w+)$/.exec(rule) ?? [];
    const inside = chainRules(rules, 'nat', chain ?? '');
    const mark = inside.find((each) => each.includes(`${destination} `) && each.endsWith('KUBE-MARK-MASQ'));
    if (inside.length > 0) tally.clusterIpMarks.push(mark ? (iptablesSource(mark) ?? ALL) : NONE);
  }
  for (const [name, { rules: inside }] of rules?.tables.get('nat')?.chains ?? []) {
    if (!/^KUBE-(EXT|XLB)-/.test(name) || !inside.some((rule) => rule.includes('--src-type LOCAL'))) continue;
    tally.podShortCircuits.push(inside.map(iptablesSource).find(Boolean) ?? NONE);
  }
  return tally;
}

function ipvsVotes(ruleset: Ruleset, family: Family): Votes {
  const clusterIpMarks = chainRules(proxyIptables(ruleset, family), 'nat', 'KUBE-SERVICES')
    .filter((rule) => /CLUSTER-IP \S+ -j KUBE-MARK-MASQ$/.test(rule))
    .map((rule) => (rule.includes('src,dst') ? NONE : (iptablesSource(rule) ?? ALL)));
  return { clusterIpMarks, podShortCircuits: [] };
}

function nftablesVotes(ruleset: Ruleset, family: Family): Votes {
  const table = proxyTable(ruleset, family);
  const tally: Votes = { clusterIpMarks: [], podShortCircuits: [] };
  const vote = (rules: string[], pattern: RegExp): void => {
    const mark = rules.find((rule) => pattern.test(rule));
    tally.clusterIpMarks.push(mark ? (nftSource(mark) ?? ALL) : NONE);
  };
  if (!table) return tally;
  if (table.sets.has('hairpin-connections')) {
    vote(table.chains.get('services')?.rules ?? [], /@cluster-ips.*mark set/);
  } else {
    for (const verdict of table.sets.get('service-ips')?.elements.values() ?? []) {
      if (tally.clusterIpMarks.length === MAX_VOTES) break;
      const rules = table.chains.get(/^goto ((?:service|local)-\S+)/.exec(verdict)?.[1] ?? '')?.rules ?? [];
      if (rules.length > 0) vote(rules, /^ip6? daddr .*mark-for-masquerade/);
    }
  }
  for (const [name, { rules }] of table.chains) {
    if (!name.startsWith('external-') || !rules.some((rule) => rule.startsWith('fib saddr'))) continue;
    tally.podShortCircuits.push(rules.map(nftSource).find(Boolean) ?? NONE);
  }
  return tally;
}

const VOTES_BY_MODE = { iptables: iptablesVotes, ipvs: ipvsVotes, nftables: nftablesVotes };

function inferBit(ruleset: Ruleset, mode: ProxyMode): number | undefined {
  const rules = FAMILIES.flatMap((family) => {
    if (mode === 'nftables') {
      const chains = proxyTable(ruleset, family)?.chains;
      return ['mark-for-masquerade', 'masquerading'].flatMap((name) => chains?.get(name)?.rules ?? []);
    }
    const iptables = proxyIptables(ruleset, family);
    const marking = ['KUBE-MARK-MASQ', 'KUBE-POSTROUTING'].flatMap((name) => chainRules(iptables, 'nat', name));
    return [...marking, ...chainRules(iptables, 'filter', 'KUBE-FORWARD')];
  });
  // nft prints a test of the highest bit as a prefix of zero.
  return majority(
    rules.map((rule) => Math.log2(Number(/0x0*[1-9a-f][\da-f]*/.exec(rule)?.[0]))).filter(Number.isInteger),
  );
}

function detectorSettings(detectors: string[], podRanges: string[]): Settings {
  const device = detectors.find((detector) => detector !== NONE && !parseCidr(detector));
  if (device?.endsWith('+'))
    return { detectLocalMode: 'InterfaceNamePrefix', interfaceNamePrefix: device.slice(0, -1) };
  if (device) return { detectLocalMode: 'BridgeInterface', bridgeInterface: device };
  const clusterCidrs = detectors.filter((detector) => detector !== NONE);
  const isOwnRange = detectors.length > 0 && detectors.every((detector) => podRanges.includes(detector));
  return isOwnRange
    ? { detectLocalMode: 'NodeCIDR', clusterCidrs: [] }
    : { detectLocalMode: 'ClusterCIDR', clusterCidrs };
}

export function inferMasquerading(ruleset: Ruleset, mode: ProxyMode, podRanges: string[]): Settings {
  const tally = FAMILIES.map((family) => ({ family, ...VOTES_BY_MODE[mode](ruleset, family) }));
  const marksAll = tally.flatMap(({ clusterIpMarks }) => clusterIpMarks.map((vote) => vote === ALL));
  const masqueradeAll = majority(marksAll, true) ?? false;
  const detectors = tally.flatMap(({ family, clusterIpMarks, podShortCircuits }) => {
    const votes = [...(masqueradeAll ? [] : clusterIpMarks.filter((vote) => vote !== ALL)), ...podShortCircuits];
    // With no vote, assume the Node's own range, so that the diff at least shows the missing masquerade rules.
    return majority(votes, NONE) ?? podRanges.find((range) => familyOf(range) === family) ?? [];
  });
  return { ...detectorSettings(detectors, podRanges), masqueradeAll, masqueradeBit: inferBit(ruleset, mode) };
}
