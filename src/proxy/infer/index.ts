import type { Ruleset } from '../../kernel/types.ts';
import type { ProxyMode } from '../types.ts';

export function inferMode(rules: Ruleset): ProxyMode | undefined {
  if (rules.nftables.some(({ name }) => name === 'kube-proxy')) return 'nftables';
  if (rules.ipsets.has('KUBE-CLUSTER-IP')) return 'ipvs';
  return rules.iptables.some(({ tables }) => tables.get('nat')?.chains.has('KUBE-SERVICES')) ? 'iptables' : undefined;
}
