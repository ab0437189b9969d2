import { memoize, pushTo, sortedUnique } from '../../../base/util.ts';
import { servicePortsOf } from '../../../dataplane/kube-proxy/plan/ports.ts';
import type { Backend, ProxiedPort } from '../../../dataplane/kube-proxy/plan/types.ts';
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

export function portsInScope({ cluster, scope }: NodeContext): ProxiedPort[] {
  const ports = allPorts(cluster.services);
  return scope.everything ? ports : ports.filter((port) => scope.includes(port.service, port));
}

/** The ready endpoints on this node, of any Service. */
export function localBackends({ cluster, state }: NodeContext): LocalBackend[] {
  return backendsByNode(allPorts(cluster.services)).get(state.node) ?? [];
}

export function servicesOf(ports: ProxiedPort[]): string[] {
  return sortedUnique(ports.map(({ service }) => service));
}
