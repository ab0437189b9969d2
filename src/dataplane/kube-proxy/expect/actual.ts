// Selects kube-proxy's own rules from all the rules of a node.

import { type Family, familyOf, isLinkLocalV6 } from '../../../base/net/address.ts';
import { unique } from '../../../base/util.ts';
import { IPVS_DEVICE } from '../../../kernel/ipvs/device.ts';
import { rulesetOf } from '../../../kernel/ruleset.ts';
import type { IptablesBackend, IptablesChain, IptablesRules, Ruleset, VirtualServer } from '../../../kernel/types.ts';
import type { NodeState } from '../../../model/evidence.ts';
import { canonicalIptablesRule } from '../compare/canonical.ts';
import type { ProxyMode } from '../config/types.ts';
import { SET_ROLES, setName } from '../render/ipvs/sets.ts';
import { hasProxyChains, isProxyChain } from '../render/names.ts';
import { NFT_TABLE } from '../render/nftables/index.ts';
import { isBuiltIn } from './layout.ts';

function hasChain({ tables }: IptablesRules, ...names: string[]): boolean {
  return [...tables.values()].some(({ chains }) => names.some((name) => chains.has(name)));
}

export function isProgrammed(rules: IptablesRules): boolean {
  return [...rules.tables.values()].some(hasProxyChains);
}

/** The backends that hold kube-proxy's chains, kubelet's first. Both do when one has leftovers. */
export function backendsInUse({ iptables }: Ruleset): (IptablesBackend | undefined)[] {
  const kubelets = iptables.filter((rules) => hasChain(rules, 'KUBE-IPTABLES-HINT', 'KUBE-KUBELET-CANARY'));
  const isKubelets = (backend: IptablesBackend | undefined): number =>
    Number(kubelets.some((k) => k.backend === backend));
  const used = unique(iptables.filter(isProgrammed).map(({ backend }) => backend));
  const named = used.filter((backend) => backend !== undefined);
  return named.length > 0 ? named.sort((left, right) => isKubelets(right) - isKubelets(left)) : [undefined];
}

/** The rules of one family, mode and backend. Other programs' iptables rules are still included. */
export function familyRules(all: Ruleset, mode: ProxyMode, family: Family, backend?: IptablesBackend): Ruleset {
  if (mode === 'nftables') {
    const wanted = family === 'IPv4' ? 'ip' : 'ip6';
    return rulesetOf({ nftables: all.nftables.filter((table) => table.family === wanted && table.name === NFT_TABLE) });
  }
  const dumps = all.iptables.filter(
    (rules) => rules.family === family && (!backend || (rules.backend ?? backend) === backend),
  );
  const iptables = [dumps.find(isProgrammed) ?? dumps[0] ?? { family, backend, tables: new Map() }];
  if (mode === 'iptables') return rulesetOf({ iptables });
  const names = SET_ROLES.map((role) => setName(role, family));
  const isBound = ({ ip, device }: Ruleset['addresses'][number]): boolean =>
    device === IPVS_DEVICE && familyOf(ip) === family && !isLinkLocalV6(ip);
  return rulesetOf({
    iptables,
    virtualServers: all.virtualServers.filter(({ ip }) => familyOf(ip) === family),
    ipsets: new Map([...all.ipsets].filter(([name]) => names.includes(name))),
    addresses: all.addresses.filter(isBound),
  });
}

export function hasProxyRules({ nftables, iptables }: Ruleset): boolean {
  return nftables.length > 0 || iptables.some(isProgrammed);
}

function ownedChains(
  table: string,
  found: Map<string, IptablesChain>,
  expected: Map<string, IptablesChain>,
): Map<string, IptablesChain> {
  const owned = new Map<string, IptablesChain>();
  for (const [name, chain] of found) {
    if (isProxyChain(name) || (name === 'KUBE-FIREWALL' && table === 'nat')) {
      owned.set(name, chain);
    } else if (isBuiltIn({ tool: 'iptables', name })) {
      const isOurs = (target = ''): boolean =>
        isProxyChain(target) || (target !== 'KUBE-MARK-DROP' && expected.has(target));
      // Others may use kube-proxy's mark, as the port mapping plugin does.
      const jumps = chain.rules.filter(
        (rule) => !rule.endsWith(' KUBE-MARK-MASQ') && isOurs(/-[jg] (\S+)$/.exec(rule)?.[1]),
      );
      owned.set(name, { policy: chain.policy ?? 'ACCEPT', rules: jumps });
    } else if (expected.has(name)) {
      // kubelet writes to this chain too, so only what kube-proxy should have put there counts.
      const wanted = expected.get(name)?.rules.map((rule) => canonicalIptablesRule(rule)) ?? [];
      owned.set(name, { rules: unique(chain.rules).filter((rule) => wanted.includes(canonicalIptablesRule(rule))) });
    }
  }
  return owned;
}

/** /proc shows neither scheduler flags nor a usable timeout, so there they are taken to be as expected. */
function completeServers(found: VirtualServer[], expected: VirtualServer[]): VirtualServer[] {
  const isPartial = (server: VirtualServer): boolean =>
    !server.schedulerFlags || server.persistenceSeconds === 'unknown';
  if (!found.some(isPartial)) return found;
  const keyOf = ({ protocol, ip, port }: VirtualServer): string => `${protocol} ${ip} ${port}`;
  const expectedByKey = new Map(expected.map((server) => [keyOf(server), server]));
  return found.map((server) => {
    const counterpart = expectedByKey.get(keyOf(server));
    const { schedulerFlags = counterpart?.schedulerFlags, persistenceSeconds: shown } = server;
    return {
      ...server,
      schedulerFlags,
      persistenceSeconds: shown === 'unknown' ? (counterpart?.persistenceSeconds ?? shown) : shown,
    };
  });
}

export function ownedRules(found: Ruleset, expected: Ruleset, state: NodeState): Ruleset {
  const iptables = found.iptables.map((rules) => {
    const tables = Array.from(rules.tables, ([name, { chains }]) => {
      const wanted = expected.iptables[0]?.tables.get(name)?.chains ?? new Map();
      return [name, { chains: ownedChains(name, chains, wanted) }] as const;
    });
    return { ...rules, tables: new Map(tables) };
  });
  // Without device names, an address that the node has at all is taken to be in the right place.
  const unplaced = new Set(state.rules.addresses.filter(({ device }) => !device).map(({ ip }) => ip));
  return {
    ...found,
    iptables,
    virtualServers: completeServers(found.virtualServers, expected.virtualServers),
    addresses: [...found.addresses, ...expected.addresses.filter(({ ip }) => unplaced.has(ip))],
  };
}
