import { HEALTHZ_PORT, METRICS_PORT, withDefaults } from '../config/config.ts';
import { declaredSettings, distributionAt } from './declared.ts';
import type { WithObjects } from './pod.ts';

export interface ProxyPorts {
  metrics: number;
  healthz: number;
}

/** The port of `HOST:PORT`. A bare address has the default port. */
export function portOfBindAddress(address: string, fallback: number): number {
  return Number(/^(?:\[.*\]|[^:]*):(\d+)$/.exec(address)?.[1] ?? fallback);
}

/** Where a node's kube-proxy listens, as far as the API shows. */
export function proxyPorts(cluster: WithObjects, nodeName: string): ProxyPorts {
  const declared = declaredSettings(cluster, nodeName);
  const usual = declared ? undefined : distributionAt(cluster, nodeName).ports;
  if (usual) return usual;
  const config = withDefaults(declared?.settings ?? {}, undefined);
  return {
    metrics: portOfBindAddress(config.metricsBindAddress, METRICS_PORT),
    healthz: portOfBindAddress(config.healthzBindAddress, HEALTHZ_PORT),
  };
}
