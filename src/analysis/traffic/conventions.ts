// What the walker cannot know by itself about kube-proxy's and the kubelet's rules.
import type { Conventions } from '../../kernel/walk/pipeline.ts';

/** The kubelet writes these too. The nat table's `KUBE-FIREWALL`, in old IPVS releases, is kube-proxy's alone. */
export function isKubeletChain(table: string, name: string): boolean {
  return name === (table === 'nat' ? 'KUBE-MARK-DROP' : 'KUBE-FIREWALL');
}

export const KUBE_PROXY_CONVENTIONS: Conventions = {
  ownsChain: (table, name) => name.startsWith('KUBE-') && !isKubeletChain(table, name),
  isAffinityList: (name) => name.startsWith('KUBE-SEP-') || name.startsWith('affinity-'),
  // Old releases leave this chain, and the rule that drops what it marks, to the kubelet.
  actionOfMissingChain: (name) => (name === 'KUBE-MARK-DROP' ? { kind: 'drop' } : undefined),
  // Before 1.8.8, iptables prints the kubelet's drop without its mark match when a later release wrote it.
  hiddenMatch({ name, store, toolVersion = '' }, text) {
    if (name !== 'KUBE-FIREWALL' || store === 'iptables-legacy' || !/^v?1\.8\.[0-7]\b/.test(toolVersion))
      return undefined;
    return text.endsWith('dropping marked packets" -j DROP')
      ? `a match that iptables ${toolVersion} may not print`
      : undefined;
  },
};
