// How a node's kernel routes: what `ip route`, `ip rule`, `ip link`, `ip neigh` and `bridge fdb` show.
import type { Cidr, Family } from '../../base/net/address.ts';

export interface NextHop {
  device?: string;
  gateway?: string;
  /** The gateway is taken to be on the device's link, whatever its address. */
  onlink?: boolean;
}

export interface KernelRoute {
  destination: Cidr;
  /** `main`, `local`, `default`, or a number or name. */
  table: string;
  type: 'unicast' | 'local' | 'broadcast' | 'blackhole' | 'unreachable' | 'prohibit' | 'throw';
  /** More than one on a multipath route. None on a route that refuses, or whose next hop was not read. */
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
  /** `not`: the rule applies to packets that do not match. */
  inverted?: boolean;
  from?: Cidr;
  to?: Cidr;
  /** `lo` stands for the node's own packets. */
  inDevice?: string;
  mark?: { value: number; mask: number };
  /** It also selects by something that a query does not say, such as a port or a user. */
  otherSelector?: boolean;
  action: 'lookup' | 'goto' | 'nop' | 'blackhole' | 'unreachable' | 'prohibit';
  table?: string;
  /** The priority that `goto` jumps to. */
  target?: number;
  /** `suppress_prefixlength`: a route this short or shorter does not count. */
  suppressPrefix?: number;
  text: string;
}

/** A VXLAN device's settings. Without `id`, they were not read, and only the port and the device may be known. */
export interface Vxlan {
  id?: number;
  port?: number;
  /** The outer source address. */
  local?: string;
  /** Where frames go that the forwarding database does not list: a peer, or a multicast group. */
  remote?: string;
  /** The device that the outer packets must leave by. */
  device?: string;
  /** It adds its own forwarding entries from the frames that arrive. */
  learning?: boolean;
  /** Routes, eBPF or Open vSwitch choose the id and the peer, packet by packet. */
  external?: boolean;
}

export interface DeviceAddress {
  ip: string;
  prefix?: number | undefined;
}

export interface Device {
  name: string;
  /** `bridge`, `veth`, `vxlan` and so on. */
  kind?: string;
  /** Set up by an administrator. */
  up: boolean;
  /** False for NO-CARRIER. */
  carrier?: boolean;
  mtu?: number;
  mac?: string;
  /** The bridge that it is a port of. */
  master?: string;
  hairpin?: boolean;
  /** A bridge in this mode returns a pod's packets to it even with hairpin off. */
  promiscuous?: boolean;
  addresses?: DeviceAddress[];
  vxlan?: Vxlan;
}

export interface Neighbour {
  ip: string;
  device: string;
  mac?: string;
  state: string;
}

/** One line of `bridge fdb`. */
export interface ForwardingEntry {
  mac: string;
  device: string;
  /** On a tunnel: the peer's outer address. */
  remote?: string;
  /** Set where they differ from the tunnel's own. */
  id?: number;
  port?: number;
}

export interface NodeNetwork {
  /** A family whose `local` table is here was read whole, with every table. */
  routes: KernelRoute[];
  /** Undefined, or without a family's rules, when they were not read. */
  rules: RoutingRule[] | undefined;
  devices: Map<string, Device>;
  neighbours: Neighbour[];
  /** The families whose neighbours were read. /proc has only those of IPv4. */
  neighbourFamilies?: Family[];
  /** The forwarding databases of bridges and tunnels. Undefined when they were not read. */
  forwarding?: ForwardingEntry[];
  /** IPReversePathFilter: packets that `rp_filter` has dropped since the node started. */
  reversePathDrops?: number;
}

/** What `ip route get` is asked. */
export interface RouteQuery {
  destination: string;
  source?: string;
  /** Undefined for the node's own packets. */
  inDevice?: string;
  /** Undefined is 0. */
  mark?: number;
}

/** `unknown` when the answer depends on something that was not read. */
export type RouteResult =
  | { kind: 'local' | 'unknown' }
  | { kind: 'forward'; route: KernelRoute; rule?: RoutingRule }
  | { kind: 'no-route'; route?: KernelRoute; rule?: RoutingRule };
