import type { Backend, Frontend, ProxiedPort } from '../../../model/port-types.ts';

export type { Backend, Frontend, FrontendKind, PortId, ProxiedPort } from '../../../model/port-types.ts';

/** What one node should do with one port. */
export interface ServicePortPlan {
  port: ProxiedPort;
  frontends: Frontend[];
  loadBalancerIps: string[];
  internalLocal: boolean;
  externalLocal: boolean;
  /** It has a frontend besides the cluster IP. */
  external: boolean;
  /** All of the port's, usable or not. */
  endpoints: Backend[];
  /** Where traffic under a Cluster policy goes. Undefined when no frontend can use it. */
  clusterBackends: Backend[] | undefined;
  /** Where traffic under a Local policy goes. Undefined when no frontend can use it. */
  localBackends: Backend[] | undefined;
  /** Some node has a usable endpoint. Traffic with nowhere to go is then dropped rather than rejected. */
  hasEndpoints: boolean;
  /** Who may reach the load balancer addresses, as CIDRs. Undefined admits everyone. */
  sourceRanges: string[] | undefined;
  /** A source range holds the node's address, so the load balancer addresses are admitted as sources too. */
  admitsNode: boolean;
  healthCheckNodePort: number | undefined;
}

/** How kube-proxy tells traffic from pods. */
export type PodTraffic = { cidr: string } | { device: string; prefix: boolean };
