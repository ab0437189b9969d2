import { cidrContains } from '../../../base/net/address.ts';
import { unique } from '../../../base/util.ts';
import type { NodeState } from '../../../model/evidence.ts';
import type { ClusterView } from '../../../model/view.ts';
import type { Settings } from '../config/config.ts';
import { majority } from './votes.ts';

export function inferIpvs({ rules, sysctls, gaps }: NodeState, cluster: ClusterView): Settings {
  const ports = cluster.services.ports;
  const known = new Set([...ports.flatMap(({ frontends }) => frontends), ...rules.addresses].map(({ ip }) => ip));
  const serviceRanges = cluster.objects.ServiceCIDR.flatMap(({ spec }) => spec?.cidrs ?? []);
  // kube-proxy binds its virtual servers' addresses, and deletes other virtual servers unless they are in excludeCIDRs.
  const isForeign = (ip: string): boolean =>
    !gaps.addresses && !known.has(ip) && !serviceRanges.some((range) => cidrContains(range, ip));
  const foreign = new Set(unique(rules.virtualServers.map(({ ip }) => ip)).filter(isForeign));
  return {
    ipvsScheduler: majority(
      rules.virtualServers.filter(({ ip }) => !foreign.has(ip)).map(({ scheduler }) => scheduler),
    ),
    ipvsExcludeCidrs: [...foreign].map((ip) => `${ip}/${ip.includes(':') ? 128 : 32}`),
    strictArp: sysctls.get('net.ipv4.conf.all.arp_ignore') === '1',
  };
}
