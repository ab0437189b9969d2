import type { Family } from '../../../base/net/address.ts';
import type { Protocol, SocketAddress } from '../../../base/net/socket.ts';
import type { ObjectReference } from '../../../model/objects.ts';

/** Names one port of a Service in one family, whether or not it still exists. */
export interface PortId {
  /** `namespace/name`. */
  service: string;
  /** Unnamed ports have the empty name. */
  name: string;
  protocol: Protocol;
  family: Family;
}

export type FrontendKind = 'cluster-ip' | 'external-ip' | 'load-balancer' | 'node-port';

export interface Frontend {
  kind: FrontendKind;
  /** Undefined for a node port, which answers on the node's own addresses. */
  ip?: string;
  port: number;
}

/** An endpoint of one port, with the API's defaults for its conditions applied. */
export interface Backend extends SocketAddress {
  /** `10.244.1.53:5353` or `[fd00::1]:80`. */
  address: string;
  ready: boolean;
  serving: boolean;
  terminating: boolean;
  nodeName?: string;
  zoneHints?: string[];
  nodeHints?: string[];
  targetRef?: ObjectReference;
  /** When slices list the address more than once and disagree: every copy, in the order of the slices. */
  copies?: Backend[];
}

/** What the API says of a port, the same for every node and release. */
export interface ProxiedPort extends PortId {
  /** `namespace/name:port`, as kube-proxy writes it. */
  label: string;
  serviceType: string;
  clusterIp: string;
  port: number;
  nodePort?: number;
  externalIps: string[];
  /** `viaProxy` is `ipMode: Proxy`. */
  loadBalancerIngress: { ip: string; viaProxy: boolean }[];
  /** Of this family, as written. */
  sourceRanges: string[];
  healthCheckNodePort?: number;
  affinitySeconds?: number;
  internalPolicy: 'Cluster' | 'Local';
  externalPolicy: 'Cluster' | 'Local';
  annotations?: Record<string, string>;
  /** Leaves out load balancer addresses with `ipMode: Proxy`. */
  frontends: Frontend[];
  /** Usable or not, in kube-proxy's order. Of several copies of an address, the most usable one. */
  endpoints: Backend[];
}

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
