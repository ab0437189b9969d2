// What a node's kernel holds. Rules stay text, spelled as `iptables-save` and `nft list` print them, and are parsed
// only when they differ or a packet is walked through them: most of a large dump is never parsed.
import type { Family } from '../base/net/address.ts';
import type { Protocol, SocketAddress } from '../base/net/socket.ts';

export type IptablesBackend = 'legacy' | 'nft';

export interface IptablesChain {
  /** Built-in chains only. */
  policy?: string;
  /** Each is what follows `-A CHAIN `. */
  rules: string[];
}

export interface IptablesTable {
  /** Set when the table was cut or filtered. A table without it is whole, even if its dump has a gap. */
  partial?: boolean;
  chains: Map<string, IptablesChain>;
}

/** One backend's rules for one family. */
export interface IptablesRules {
  family: Family;
  /** Undefined for expected rules, and for a saved dump that does not say. */
  backend?: IptablesBackend;
  /** The release of the tool that printed the dump. */
  toolVersion?: string;
  tables: Map<string, IptablesTable>;
}

export interface NftHook {
  type: string;
  hook: string;
  priority: number;
  policy: 'accept' | 'drop';
}

export interface NftChain {
  /** Base chains only. */
  hook?: NftHook;
  comment?: string;
  /** One line each, without handles. */
  rules: string[];
}

/** A named set or map. */
export interface NftSet {
  /** `ipv4_addr . inet_proto . inet_service`. */
  keyType: string;
  /** Maps only: `verdict`, `ipv4_addr`. */
  valueType?: string;
  flags: string[];
  timeoutSeconds?: number;
  comment?: string;
  /** From `10.96.0.1 . tcp . 443` to `goto CHAIN`, or to the empty string in a set. */
  elements: Map<string, string>;
  /** Comments of the elements that have one, by key. */
  elementComments?: Map<string, string>;
}

export interface NftTable {
  /** `ip`, `ip6`, `inet`, `bridge` and so on. */
  family: string;
  name: string;
  comment?: string;
  flags?: string[];
  /** Set when the table was cut or filtered. A table without it is whole, even if its dump has a gap. */
  partial?: boolean;
  chains: Map<string, NftChain>;
  sets: Map<string, NftSet>;
}

export interface RealServer extends SocketAddress {
  weight: number;
  forwarding: 'masq' | 'route' | 'tunnel' | 'local';
  activeConnections?: number;
  inactiveConnections?: number;
}

export interface VirtualServer extends SocketAddress {
  protocol: Protocol;
  scheduler: string;
  /** Undefined when the source does not show them, as in /proc. */
  schedulerFlags?: string[];
  /** Undefined when not persistent. /proc counts the timeout in jiffies, so there it is `unknown`. */
  persistenceSeconds?: number | 'unknown';
  realServers: RealServer[];
}

export interface IpSet {
  /** `hash:ip,port`. */
  type: string;
  family?: Family;
  /** As `ipset save` prints them: `10.96.0.53,udp:53`. */
  members: Set<string>;
}

export interface InterfaceAddress {
  ip: string;
  prefix?: number;
  /** Undefined when read from /proc/net/fib_trie. */
  device?: string;
}

/** Everything that decides where a new packet goes: either what a node has, or what it should have. */
export interface Ruleset {
  iptables: IptablesRules[];
  /** Leaves out the tables that only mirror the iptables-nft backend. */
  nftables: NftTable[];
  virtualServers: VirtualServer[];
  ipsets: Map<string, IpSet>;
  /** In expected rules, only those of `kube-ipvs0`. */
  addresses: InterfaceAddress[];
}

export interface FlowDirection {
  source: SocketAddress;
  destination: SocketAddress;
}

export interface Flow {
  protocol: Protocol;
  original: FlowDirection;
  reply: FlowDirection;
  /** Seconds until it expires. Offloaded flows have none. */
  timeout?: number;
  zone: number;
  replied: boolean;
  assured: boolean;
  /** TCP and SCTP only. */
  state?: string;
  text: string;
}

export interface IpvsConnection {
  protocol: Protocol;
  /** Port 0 marks a persistence template rather than a flow. */
  client: SocketAddress;
  virtual: SocketAddress;
  real: SocketAddress;
  state: string;
  timeout: number;
  text: string;
}
