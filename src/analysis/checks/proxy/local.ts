// What lives on one node, as far as the API shows.
import { canonicalIp } from '../../../base/net/address.ts';
import { groupBy, memoize, pushTo, sortedUnique } from '../../../base/util.ts';
import { servicePortsOf } from '../../../dataplane/kube-proxy/plan/ports.ts';
import type { Backend, ProxiedPort } from '../../../dataplane/kube-proxy/plan/types.ts';
import { objectKey, type Pod } from '../../../model/objects.ts';
import type { ServiceState } from '../../../model/view.ts';
import type { NodeContext } from '../../types.ts';

export interface LocalBackend {
  port: ProxiedPort;
  backend: Backend;
}

const allPorts = memoize((services: Map<string, ServiceState>) => [...services.values()].flatMap(servicePortsOf));

const backendsByNode = memoize((ports: ProxiedPort[]) => {
  const byNode = new Map<string | undefined, LocalBackend[]>();
  for (const port of ports) {
    for (const backend of port.endpoints) if (backend.ready) pushTo(byNode, backend.nodeName, { port, backend });
  }
  return byNode;
});

const podsByNode = memoize((pods: Pod[]) => groupBy(pods, (pod) => pod.spec.nodeName));

export function portsInScope({ cluster, scope }: NodeContext): ProxiedPort[] {
  const ports = allPorts(cluster.services);
  return scope.everything ? ports : ports.filter((port) => scope.includes(port.service, port));
}

/** The ready endpoints on this node, of any Service. */
export function localBackends({ cluster, state }: NodeContext): LocalBackend[] {
  return backendsByNode(allPorts(cluster.services)).get(state.node) ?? [];
}

export function localPods({ cluster, state }: NodeContext): Pod[] {
  return podsByNode(cluster.objects.Pod).get(state.node) ?? [];
}

export function podRanges({ cluster, state }: NodeContext): string[] {
  const spec = cluster.nodes.get(state.node)?.spec;
  return spec?.podCIDRs ?? (spec?.podCIDR ? [spec.podCIDR] : []);
}

/** The addresses of the node's running pods, leaving out those on the host network. */
export function podAddresses(context: NodeContext): { ip: string; pod: string }[] {
  return localPods(context)
    .filter(({ spec, status }) => !spec.hostNetwork && !['Succeeded', 'Failed'].includes(status?.phase ?? ''))
    .flatMap((pod) =>
      (pod.status?.podIPs ?? [{ ip: pod.status?.podIP ?? '' }])
        .flatMap(({ ip }) => canonicalIp(ip) ?? [])
        .map((ip) => ({ ip, pod: objectKey(pod) })),
    );
}

export function servicesOf(ports: ProxiedPort[]): string[] {
  return sortedUnique(ports.map(({ service }) => service));
}
