import { formatCidr, parseCidr } from '../../../base/net/address.ts';
import type { ProxyConfig, ProxyMode } from '../../../dataplane/kube-proxy/config/types.ts';

const canonical = (text: string): string => {
  const cidr = parseCidr(text);
  return cidr ? formatCidr(cidr) : text;
};

const listText = (items: string[]): string => items.map(canonical).sort().join(',') || 'not set';

/** kube-proxy reports `primary` as the node's own addresses. */
function nodePortText(mode: ProxyMode | undefined, ranges: string[]): string {
  const isPrimary = ranges.every((range) => range === 'primary' || /^([\d.]+\/32|.*:.*\/128)$/.test(range));
  return isPrimary && (ranges.length > 0 || mode === 'nftables') ? 'primary' : listText(ranges);
}

/** The settings that shape rules in this mode, by their names in the configuration file, in a form that compares. */
export function settingTexts(mode: ProxyMode | undefined, config: ProxyConfig): Map<string, string> {
  const gates = Object.entries(config.featureGates).map(([name, on]) => `${name}=${on}`);
  return new Map(
    Object.entries({
      clusterCIDR: listText(config.clusterCidrs),
      detectLocalMode: config.detectLocalMode,
      masqueradeAll: String(config.masqueradeAll),
      masqueradeBit: String(config.masqueradeBit),
      nodePortAddresses: nodePortText(mode, config.nodePortAddresses),
      featureGates: listText(gates),
      ...(mode === 'iptables' && { localhostNodePorts: String(config.localhostNodePorts) }),
      ...(mode === 'ipvs' && {
        scheduler: config.ipvsScheduler,
        strictARP: String(config.strictArp),
        excludeCIDRs: listText(config.ipvsExcludeCidrs),
      }),
    }),
  );
}
