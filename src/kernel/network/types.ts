// How a node's kernel routes: what `ip route`, `ip rule`, `ip link`, `ip neigh` and `bridge fdb` show.
import type { Cidr, Family } from '../../base/net/address.ts';

export interface NextHop {
  device?: string;
  gateway?: string;
}

export interface KernelRoute {
  destination: Cidr;
  /** `main`, `local`, or a number. */
  table: string;
  type: 'unicast' | 'local' | 'broadcast' | 'blackhole' | 'unreachable' | 'prohibit' | 'throw';
  /** More than one on a multipath route. */
  nextHops: NextHop[];
  metric: number;
  preferredSource?: string;
  mtu?: number;
  /** As `ip route` prints it. */
  text: string;
}

/** One line of `ip rule`. */
export interface RoutingRule {
  family: Family;
  priority: number;
  from?: Cidr;
  to?: Cidr;
  inDevice?: string;
  mark?: { value: number; mask: number };
  action: 'lookup' | 'blackhole' | 'unreachable' | 'prohibit';
  table?: string;
  text: string;
}

export interface Device {
  name: string;
  /** `bridge`, `veth`, `vxlan` and so on. */
  kind?: string;
  up: boolean;
  mtu?: number;
  mac?: string;
  /** The bridge that it is a port of. */
  master?: string;
  hairpin?: boolean;
}

export interface Neighbour {
  ip: string;
  device: string;
  mac?: string;
  state: string;
}

export interface NodeNetwork {
  routes: KernelRoute[];
  /** Undefined when they were not read. A route that `main` lacks may then be in another table. */
  rules: RoutingRule[] | undefined;
  devices: Map<string, Device>;
  neighbours: Neighbour[];
}

/** What `ip route get` is asked. */
export interface RouteQuery {
  destination: string;
  source?: string;
  /** Undefined for the node's own packets. */
  inDevice?: string;
  mark?: number;
}

/** `unknown` when the answer depends on something that was not read. */
export type RouteResult =
  | { kind: 'local' | 'unknown' }
  | { kind: 'forward'; route: KernelRoute }
  | { kind: 'no-route'; route?: KernelRoute };
