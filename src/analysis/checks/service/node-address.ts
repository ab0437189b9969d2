// IPVS mode binds every external address on every node, a Node's own address included.
import { canonicalIp } from '../../../base/net/address.ts';
import { listed } from '../../../base/util.ts';
import { servicePortsOf } from '../../../dataplane/kube-proxy/plan/ports.ts';
import type { Service } from '../../../model/objects.ts';
import type { Check, FleetContext, Observation, Remedy } from '../../types.ts';
import { kubectlStep, patchStep, portRefs } from '../endpoints/health.ts';

function stepFor(service: Service, ip: string): Remedy {
  const { externalIPs = [] } = service.spec;
  const others = externalIPs.filter((text) => canonicalIp(text) !== ip);
  if (others.length < externalIPs.length)
    return patchStep("Remove the Node's address", service, { spec: { externalIPs: others } });
  return kubectlStep(
    'See which controller publishes it',
    false,
    service.metadata.namespace,
    'describe',
    'service',
    service.metadata.name,
  );
}

export const nodeAddressCheck: Check<FleetContext> = {
  area: 'service',
  run({ cluster, scope, profiles }) {
    const ipvsNodes = [...profiles]
      .filter(([, { mode, replacement }]) => mode === 'ipvs' && !replacement)
      .map(([node]) => node);
    if (ipvsNodes.length === 0 || cluster.nodes.size < 2) return { observations: [] };
    const owners = new Map<string | undefined, { node: string; type: string }>();
    for (const [node, { status }] of cluster.nodes) {
      for (const { type, address } of status?.addresses ?? []) {
        const ip = canonicalIp(address);
        if (ip && owners.get(ip)?.type !== 'InternalIP') owners.set(ip, { node, type });
      }
    }
    const observations: Observation[] = [];
    for (const state of cluster.services.values()) {
      if (!state.service || !scope.includes(state.key)) continue;
      const ports = servicePortsOf(state);
      const kinds = new Map(ports.flatMap(({ frontends }) => frontends.map(({ ip, kind }) => [ip, kind])));
      for (const [ip, kind] of kinds) {
        const owner = owners.get(ip);
        if (!ip || !owner || kind === 'cluster-ip') continue;
        const others = ipvsNodes.filter((node) => node !== owner.node);
        observations.push({
          code: 'service-external-ip-is-node',
          severity: others.length > 0 && owner.type === 'InternalIP' ? 'error' : 'warning',
          cause: ip,
          services: [state.key],
          ports: portRefs(ports.filter(({ frontends }) => frontends.some((frontend) => frontend.ip === ip))),
          nodes: others.length > 0 ? others : ipvsNodes,
          summary: `${state.key} uses ${ip}, the address of Node ${owner.node}, which other IPVS nodes then take for their own`,
          evidence: [
            `${kind === 'external-ip' ? 'spec.externalIPs' : 'status.loadBalancer'} has ${ip}, the ${owner.type} of ${owner.node}`,
            `IPVS mode on ${listed(ipvsNodes)} binds the addresses of Services to kube-ipvs0`,
          ],
          next: [stepFor(state.service, ip)],
          settled: true,
        });
      }
    }
    return { observations };
  },
};
