// Which of kube-proxy's chains and sets belong to one port, and in which of them order matters.
import type { RuleLayout } from '../compare/index.ts';
import type { RuleLocation } from '../compare/types.ts';
import type { ProxyMode } from '../config/types.ts';
import { isPortChain } from '../render/names.ts';

const NFT_PORT_OBJECT = /^(service|local|external|firewall|endpoint|affinity)-[A-Z2-7]{8}-/;
const BUILT_IN = new Set(['PREROUTING', 'INPUT', 'FORWARD', 'OUTPUT', 'POSTROUTING']);

/** In these chains the order of ports is random, because kube-proxy iterates over a Go map. */
const DISPATCH: Record<ProxyMode, string[]> = {
  iptables: ['KUBE-SERVICES', 'KUBE-NODEPORTS', 'KUBE-EXTERNAL-SERVICES', 'KUBE-PROXY-FIREWALL'],
  ipvs: ['KUBE-IPVS-OUT-FILTER'],
  nftables: [],
};

export function isBuiltIn({ tool, name }: Pick<RuleLocation, 'tool' | 'name'>): boolean {
  return tool === 'iptables' && BUILT_IN.has(name);
}

/** The whole block serves one port. */
export function isDedicated({ tool, name }: Pick<RuleLocation, 'tool' | 'name'>): boolean {
  return tool === 'nftables' ? NFT_PORT_OBJECT.test(name) : tool === 'iptables' ? isPortChain(name) : tool === 'ipvs';
}

/** Each line of the block serves some port. */
export function holdsPortEntries(place: RuleLocation, mode: ProxyMode): boolean {
  if (place.tool === 'iptables') return DISPATCH[mode].includes(place.name);
  return (place.kind === 'set' && place.name !== 'nodeport-ips') || place.kind === 'device';
}

function misplaced({ table, name }: RuleLocation, rules: readonly string[]): string[] {
  if (table !== 'nat') return [];
  if (name === 'KUBE-SERVICES') {
    const isLast = (rule: string): boolean => rule.endsWith('-j KUBE-NODEPORTS');
    const lastOfPorts = rules.findLastIndex((rule) => !isLast(rule));
    return rules.filter((rule, index) => index < lastOfPorts && isLast(rule));
  }
  if (name !== 'KUBE-NODEPORTS') return [];
  // A port's mark must come before its jump, which does not return.
  const jumped = new Set<string | undefined>();
  return rules.filter((rule) => {
    const port = /--comment "[^"]*"/.exec(rule)?.[0];
    if (rule.endsWith('-j KUBE-MARK-MASQ')) return jumped.has(port);
    jumped.add(port);
    return false;
  });
}

export function orderingOf(mode: ProxyMode): RuleLayout {
  return {
    isUniqueTarget: isPortChain,
    isOrdered: (place) => place.kind === 'chain' && !isBuiltIn(place) && !holdsPortEntries(place, mode),
    misplaced,
  };
}
