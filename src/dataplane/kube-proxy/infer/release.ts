// Which releases write rules of the shape that a node has.
import type { Ruleset } from '../../../kernel/types.ts';
import { releaseOf } from '../config/release.ts';
import type { ProxyMode, Release } from '../config/types.ts';
import {
  BACKPORTS,
  type Behaviour,
  behaviourOf,
  DEFAULT_RELEASE,
  NEWEST_MINOR,
  OLDEST_MINOR,
} from '../plan/behaviour.ts';
import { LOOPBACK_MAP } from '../render/nftables/loopback.ts';
import { chainRules, hasChain, proxyIptables, proxyTable } from './votes.ts';

/** A trait is left undefined where the rules do not show it. */
type ReleaseClues = Partial<Record<keyof Behaviour, boolean>>;

/** True when some text matches `yes`, false when some text matches `no` instead. */
function either(texts: string[], yes: RegExp, no?: RegExp): boolean | undefined {
  if (texts.some((text) => yes.test(text))) return true;
  return no && texts.some((text) => no.test(text)) ? false : undefined;
}

function iptablesClues(ruleset: Ruleset, mode: ProxyMode): ReleaseClues {
  const ipv6 = proxyIptables(ruleset, 'IPv6');
  const rules = [proxyIptables(ruleset, 'IPv4'), ipv6].find((each) => hasChain(each, 'filter', 'KUBE-FORWARD'));
  const forward = chainRules(rules, 'filter', 'KUBE-FORWARD');
  const shared = {
    twoConntrackAccepts: either(forward, /pod source rule/, /conntrack rule/),
    markDrop: rules && !hasChain(rules, 'filter', 'KUBE-PROXY-FIREWALL'),
  };
  if (mode === 'ipvs') {
    const filter = chainRules(rules, 'filter', 'KUBE-IPVS-FILTER');
    return {
      ...shared,
      accessFilter: rules && hasChain(rules, 'filter', 'KUBE-IPVS-FILTER'),
      outputFilter: rules && hasChain(rules, 'filter', 'KUBE-IPVS-OUT-FILTER'),
      filterAdmitsHealthChecks: either(filter, /HEALTH-CHECK/, /REJECT/),
      filterAdmitsLocalExternalIps: either(filter, /EXTERNAL-IP-LOCAL/, /REJECT/),
    };
  }
  const firewalls = [...(rules?.tables.get('nat')?.chains ?? [])].filter(([name]) => name.startsWith('KUBE-FW-'));
  return {
    ...shared,
    firewallNote: either(
      firewalls.map(([, chain]) => chain.rules.at(-1) ?? ''),
      /will be dropped by/,
    ),
    xlbChains: either(chainRules(rules, 'nat', 'KUBE-NODEPORTS'), /KUBE-(XLB|SVC)-/, /KUBE-EXT-/),
    loopbackExclusions: either(chainRules(ipv6, 'nat', 'KUBE-SERVICES').slice(-1), /^! -d ::1/, /--dst-type LOCAL/),
    nfacct: either(forward, /nfacct/),
  };
}

/** Undefined when there is no table to tell by. */
export function hasAlphaLayout(ruleset: Ruleset): boolean | undefined {
  const table = proxyTable(ruleset, 'IPv4') ?? proxyTable(ruleset, 'IPv6');
  return either([...(table?.sets.keys() ?? [])], /^firewall-allow$/, /^cluster-ips$/);
}

function nftablesClues(ruleset: Ruleset): ReleaseClues {
  const table = proxyTable(ruleset, 'IPv4') ?? proxyTable(ruleset, 'IPv6');
  const names = [...(table?.chains.keys() ?? [])];
  const firstRules = names
    .filter((name) => name.startsWith('service-'))
    .map((name) => table?.chains.get(name)?.rules[0] ?? '');
  return {
    alphaLayout: hasAlphaLayout(ruleset),
    filtersAfterDnat: either(names, /^filter-.*-pre-dnat$/, /^filter-/),
    inlineEndpoints: table?.sets.has('hairpin-connections'),
    markMatchesPort: either(firstRules, / dport \d+ .*mark-for/, /mark-for/),
    interfaceByName: either(firstRules, /iifname /, /iif /),
    // Only 1.37 and later can reject node ports on loopback.
    plainSingleDnat: table?.sets.has(LOOPBACK_MAP) || either(firstRules, /dnat to /),
  };
}

/** The last release that is too old to judge, if the rules have its layout: cluster IPs are marked in the shared chain. */
export function tooOldByLayout(ruleset: Ruleset): Release | undefined {
  const rules = proxyIptables(ruleset, 'IPv4');
  const marks = chainRules(rules, 'nat', 'KUBE-SERVICES').some((rule) =>
    / cluster IP" .*-j KUBE-MARK-MASQ$/.test(rule),
  );
  const isOld = marks && iptablesClues(ruleset, 'iptables').twoConntrackAccepts;
  return isOld ? releaseOf(OLDEST_MINOR.iptables - 1) : undefined;
}

/** The releases that fit the most clues, the nearest to `likeliest` first. In a tie, the older comes first. */
export function releasesThatFit(ruleset: Ruleset, mode: ProxyMode, likeliest: Release): [Release, ...Release[]] {
  const clues = Object.entries(mode === 'nftables' ? nftablesClues(ruleset) : iptablesClues(ruleset, mode));
  const misfits = (release: Release): number => {
    const behaviour = behaviourOf(release);
    return clues.filter(([trait, seen]) => seen !== undefined && behaviour[trait as keyof Behaviour] !== seen).length;
  };
  const distance = ({ minor }: Release): number => Math.abs(minor - likeliest.minor);
  const minors = Array.from({ length: NEWEST_MINOR - OLDEST_MINOR[mode] + 1 }, (_, step) => OLDEST_MINOR[mode] + step);
  const patches = [DEFAULT_RELEASE, ...BACKPORTS].filter(({ minor }) => minor >= OLDEST_MINOR[mode]);
  const others = [...patches, ...minors.map((minor) => releaseOf(minor))].sort(
    (left, right) => distance(left) - distance(right) || left.minor - right.minor,
  );
  const candidates = [likeliest, ...others].filter(
    (release, index, all) => all.findIndex(({ text }) => text === release.text) === index,
  );
  const fewest = Math.min(...candidates.map(misfits));
  return candidates.filter((release) => misfits(release) === fewest) as [Release, ...Release[]];
}
