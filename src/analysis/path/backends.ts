// Which backends a client's connection may get, and which of their nodes to read.
import { compareText, groupBy } from '../../base/util.ts';
import type { ProxyProfile } from '../../dataplane/kube-proxy/config/types.ts';
import { behaviourOf } from '../../dataplane/kube-proxy/plan/behaviour.ts';
import { planOf, policyBackends } from '../../dataplane/kube-proxy/plan/plan.ts';
import type { Backend, Frontend, ProxiedPort } from '../../dataplane/kube-proxy/plan/types.ts';
import { zoneOf } from '../../model/nodes.ts';
import type { ClusterView } from '../../model/view.ts';
import type { PathBackend, PathClient } from './types.ts';

/** Until the client's node has been read, hints are not followed: its kube-proxy may ignore them. */
export function chosenBackends(
  cluster: ClusterView,
  port: ProxiedPort,
  frontend: Frontend,
  client: PathClient,
  profile: ProxyProfile | undefined,
): Backend[] {
  const isInternal = frontend.kind === 'cluster-ip';
  // externalTrafficPolicy: Local applies only to clients outside the cluster.
  const isExempt = !isInternal && client.kind !== 'outside';
  if (!profile) {
    const isLocal = !isExempt && (isInternal ? port.internalPolicy : port.externalPolicy) === 'Local';
    const near = port.endpoints.filter(({ nodeName }) => !isLocal || nodeName === client.node);
    return near.some(({ ready }) => ready) ? near.filter(({ ready }) => ready) : near.filter(({ serving }) => serving);
  }
  const plan = planOf(port, {
    mode: profile.mode ?? 'iptables',
    behaviour: behaviourOf(profile.release, profile.config.featureGates),
    nodeName: client.node,
    zone: zoneOf(cluster.nodes.get(client.node)),
    nodeIp: undefined,
  });
  return isExempt ? (plan.clusterBackends ?? []) : policyBackends(plan, isInternal ? 'internal' : 'external');
}

/** Signs in the API that a node or its backends are unhealthy, the most important first. */
function suspicionOf(cluster: ClusterView, node: string, backends: PathBackend[]): number[] {
  const { metadata, status } = cluster.nodes.get(node) ?? {};
  const unwell = status?.conditions?.some(({ type, status }) =>
    type === 'Ready' ? status !== 'True' : type === 'NetworkUnavailable' && status === 'True',
  );
  const restarts = backends
    .flatMap(({ pod }) => pod?.status?.containerStatuses ?? [])
    .reduce((sum, { restartCount = 0 }) => sum + restartCount, 0);
  return [Number(unwell ?? false), restarts, backends.length, Date.parse(metadata?.creationTimestamp ?? '') || 0];
}

/**
 * The backends' nodes, the most suspect first: unhealthy, then with restarts, then with the most backends, then the
 * newest.
 */
export function backendNodes(cluster: ClusterView, backends: PathBackend[]): string[] {
  const byNode = groupBy(backends, ({ node }) => node);
  return [...byNode]
    .flatMap(([node, backends]) => (node ? [{ node, signs: suspicionOf(cluster, node, backends) }] : []))
    .sort(
      (left, right) =>
        right.signs.map((sign, index) => sign - (left.signs[index] as number)).find(Boolean) ??
        compareText(left.node, right.node),
    )
    .map(({ node }) => node);
}
