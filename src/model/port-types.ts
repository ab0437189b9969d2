// A Service's ports as a proxy sees them.
import type { Family } from '../base/net/address.ts';
import type { Protocol, SocketAddress } from '../base/net/socket.ts';
import type { ObjectReference } from './objects.ts';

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
