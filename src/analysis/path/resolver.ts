// Where a client sends its DNS queries.
import { servicePortsOf } from '../../dataplane/kube-proxy/plan/ports.ts';
import type { Pod } from '../../model/objects.ts';
import type { ClusterView } from '../../model/view.ts';
import type { NodeContext } from '../types.ts';

export const DNS_PORT = 53;
const CLUSTER_DNS = 'kube-system/kube-dns';

/** `node` is the Pod's node. It is undefined before the first reading, when the run chooses which nodes to read. */
export function resolverAddresses(cluster: ClusterView, pod: Pod, _node: NodeContext | undefined): string[] {
  const state = cluster.services.get(CLUSTER_DNS);
  if (!state || pod.spec.hostNetwork) return [];
  return servicePortsOf(state)
    .slice(0, 1)
    .map(({ clusterIp }) => clusterIp);
}
