import type { Family } from '../../../base/net/address.ts';
import type { NodeState } from '../../../model/evidence.ts';
import type { ProxyProfile } from '../config/types.ts';
import { metricsOf, SYNC, total } from './metrics.ts';
import { proxyContainerStatus } from './pod.ts';
import { processStartMs, syncProgress } from './progress.ts';

/** Only kube-proxy gives these answers. A replacement may take over the health port. */
export function servesMetrics({ configz, metrics }: NodeState): boolean {
  return Boolean(configz?.trim()) || /^kubeproxy_/m.test(metrics ?? '');
}

/** Something replied on one of kube-proxy's ports. */
export function answers(state: NodeState): boolean {
  return servesMetrics(state) || state.healthz.some(({ result }) => typeof result === 'object');
}

/** A process listens on the port, but does not answer. */
export function hangs({ gaps, healthz }: Omit<NodeState, 'rules'>): boolean {
  return gaps.metrics?.reasonCode === 'port-hung' || healthz.some(({ result }) => result === 'hung');
}

/** kube-proxy was asked, and gave no answer. Metrics saved by hand are then an empty file. */
export function isSilent(state: NodeState): boolean {
  return !answers(state) && (hangs(state) || state.metrics?.trim() === '');
}

/** There is proof that this kube-proxy has written no rules of the family, so none can have been flushed. */
export function hasNeverSynced(state: NodeState, profile: ProxyProfile, family: Family): boolean {
  const metrics = metricsOf(state);
  const loop = syncProgress(metrics).find((each) => (each.family ?? family) === family);
  if (loop) return loop.syncedMs === undefined;
  if (profile.hasRules) return false;
  // Until it has listed the Services it serves metrics, but queues nothing.
  if (servesMetrics(state))
    return total(metrics, `${SYNC}_last_timestamp_seconds`) === 0 && processStartMs(metrics) !== undefined;
  const isPodDown = profile.pod !== undefined && proxyContainerStatus(profile.pod)?.state?.running === undefined;
  return isPodDown || state.gaps.metrics?.reasonCode === 'port-refused';
}

/** Every place where kube-proxy may keep rules was read whole. IPVS mode keeps some in iptables too. */
export function rulesWereRead({ gaps }: NodeState): boolean {
  return !gaps['iptables-nft'] && !gaps['iptables-legacy'] && !gaps.nftables;
}

/** Some of the node's rules or addresses were read, so that what they lack means something. */
export function rulesWereSeen({ gaps, rules }: NodeState): boolean {
  return rules.addresses.length > 0 || rules.iptables.length > 0 || !gaps['iptables-nft'] || !gaps['iptables-legacy'];
}
