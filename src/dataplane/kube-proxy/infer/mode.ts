import { IPVS_DEVICE } from '../../../kernel/ipvs/device.ts';
import type { Ruleset } from '../../../kernel/types.ts';
import type { ProxyMode } from '../config/types.ts';
import { type Metrics, SYNC } from '../discover/metrics.ts';
import { hasChain } from './votes.ts';

function hasIpvsRules({ iptables, ipsets, addresses, virtualServers }: Ruleset): boolean {
  if (iptables.length === 0 && virtualServers.length > 0) return true;
  return (
    ipsets.has('KUBE-CLUSTER-IP') ||
    addresses.some(({ device }) => device === IPVS_DEVICE) ||
    iptables.some((rules) => hasChain(rules, 'nat', 'KUBE-NODE-PORT') || hasChain(rules, 'filter', 'KUBE-NODE-PORT'))
  );
}

function hasIptablesRules({ iptables }: Ruleset): boolean {
  return iptables.some(({ tables }) =>
    [...tables.values()].some(({ chains }) => {
      if (['KUBE-NODEPORTS', 'KUBE-EXTERNAL-SERVICES', 'KUBE-PROXY-CANARY'].some((name) => chains.has(name)))
        return true;
      return chains.get('KUBE-SERVICES')?.rules.some((rule) => rule.includes('-j KUBE-SVC-'));
    }),
  );
}

/**
 * Every mode that has rules here. Clusters migrate towards the first in this list, so it is most likely the current
 * one.
 */
export function modesInRules(rules: Ruleset): ProxyMode[] {
  const present: Record<ProxyMode, boolean> = {
    nftables: rules.nftables.some(({ name }) => name === 'kube-proxy'),
    ipvs: hasIpvsRules(rules),
    iptables: hasIptablesRules(rules),
  };
  return (Object.keys(present) as ProxyMode[]).filter((mode) => present[mode]);
}

/** A metric that one mode alone fills in. */
export function modeInMetrics(metrics: Metrics): ProxyMode | undefined {
  if (metrics.has(`${SYNC}_nftables_sync_failures_total`)) return 'nftables';
  return metrics.get(`${SYNC}_iptables_total`)?.some(({ value }) => value > 0) ? 'iptables' : undefined;
}
