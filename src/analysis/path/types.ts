// The input and results of the checks that follow a connection and its replies across nodes.
import type { Protocol, SocketAddress } from '../../base/net/socket.ts';
import type { FrontendKind } from '../../dataplane/kube-proxy/plan/types.ts';
import type { Pod } from '../../model/objects.ts';
import type { Check, CheckResult, ClusterContext, NodeContext, Observation, PortRef } from '../types.ts';

/** In the order in which a connection meets them. `network` is what lies between two nodes, which no node shows. */
export const HOP_KINDS = [
  'resolver',
  'egress-policy',
  'client-node',
  'route',
  'network',
  'backend-node',
  'ingress-policy',
  'socket',
  'reply',
] as const;
export type HopKind = (typeof HOP_KINDS)[number];

export const HOP_STATES = ['passed', 'failed', 'not-checked'] as const;

/** Part of `-o json`. */
export interface Hop {
  hop: HopKind;
  state: (typeof HOP_STATES)[number];
  node?: string;
  /** One short line: what was seen there, or why it was not checked. */
  detail: string;
}

export interface PathClient {
  /** `node` also stands for a host-network Pod. */
  kind: 'pod' | 'node' | 'outside';
  /** Where it runs, or where it enters the cluster. */
  node: string;
  /** In the connection's family. Undefined for the node, which takes the address that the kernel would. */
  ip?: string;
  pod?: Pod;
}

export interface PathBackend extends SocketAddress {
  /** Undefined outside the cluster. */
  node?: string;
  pod?: Pod;
}

export interface Connection {
  /** `resolver` is the client's way to its DNS server. */
  purpose: 'target' | 'resolver';
  /** For `resolver`: the TARGET is a DNS name or a URL, so the client needs DNS. */
  dialsName: boolean;
  client: PathClient;
  /** Undefined when no Service has the address, as with a pod's address or a node-local cache. */
  service?: string;
  port?: PortRef;
  /** Which of the Service's addresses it is. Undefined when nothing translates it: a Pod's address, or a headless Service. */
  frontend?: FrontendKind;
  /** What the client dials. */
  destination: SocketAddress & { protocol: Protocol };
  /** Those that kube-proxy should choose from for this client. */
  backends: PathBackend[];
}

export interface PathContext extends ClusterContext {
  connections: Connection[];
  /** The latest reading of the clients' nodes, and of those backends' nodes that were read. */
  nodes: Map<string, NodeContext>;
}

/** One check's result for one hop. Of several for a hop, `failed` wins, then `not-checked`. */
export interface HopResult extends Hop {
  connection: Connection;
  /** Undefined when it holds for every backend. */
  backend?: PathBackend;
  /** Why it failed. The observation's finding gets this connection's hops as its `path`. */
  observation?: Observation;
}

export interface PathCheckResult extends CheckResult {
  hops: HopResult[];
}

export type PathCheck = Check<PathContext, PathCheckResult>;
