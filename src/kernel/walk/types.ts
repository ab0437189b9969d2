import type { Family } from '../../base/net/address.ts';
import type { Protocol, SocketAddress } from '../../base/net/socket.ts';
import type { Action, Range, Rule } from '../rule.ts';
import type { NftSet } from '../types.ts';

export type Hook = 'prerouting' | 'input' | 'forward' | 'output' | 'postrouting';

/** Where a rule lives. */
export interface Location {
  store: 'iptables' | 'iptables-legacy' | 'iptables-nft' | 'nftables' | 'ipvs' | 'conntrack' | 'sysctl';
  family: Family;
  /** `nat`, or for nftables `inet firewalld`. */
  table: string;
  name: string;
  /** It is part of what the running proxy writes. */
  own: boolean;
}

export interface Chain extends Location {
  texts: string[];
  /** Filled as rules are reached. */
  parsed: Rule[];
  /** For a long chain, once it was walked: the positions of its rules, by the one destination that they are for. */
  index?: Map<string, number[]>;
  neighbour(name: string): Chain | undefined;
  sets: Map<string, NftSet> | undefined;
  /** The release of the tool that printed an iptables chain. */
  toolVersion?: string;
}

/** A rule that a packet matched. */
export interface RuleStep {
  location: Location;
  text: string;
  /** Its place in the chain, from 1. A chain's policy and IPVS have none. */
  number?: number;
  does: Action['kind'];
  /** The share of packets that take it, when that is left to chance. */
  chance?: number;
  /** The match that could not be decided. This step assumes that it is true, or false if `does` is `continue`. */
  doubt?: string;
}

/** Steps, newest first. Branches share the steps from before they split. */
export interface Trail extends RuleStep {
  previous: Trail | undefined;
}

/** An interface: one of `names`, or one of which only the role is known, so that some names can be ruled out. */
export type Link = { names: string[] } | { role: 'pod' | 'uplink'; never: string[] };

/**
 * The addresses that one sample address represents. Another program's rule that matches only some of them is undecided.
 */
export interface AddressGroup {
  within: Range;
  except: Range[];
}

export interface Sender {
  /** `pod` is one of this node. `peer` is another node, or a pod there. */
  kind: 'node' | 'pod' | 'peer' | 'outside';
  /** Undefined for the node, which takes the address that the kernel would. */
  ip?: string;
  port?: number;
  /** The interface that it arrives on, when that is known. */
  device?: string;
  standsFor?: AddressGroup;
  /** The affinity lists that hold it. If undefined, the members that were read are used. */
  remembered?: string[];
}

export interface Destination extends SocketAddress {
  protocol: Protocol;
}

/** One end of a packet. Port 0 means any ephemeral port. */
export interface Address extends SocketAddress {
  value: bigint;
  standsFor?: AddressGroup;
}

/** Where the routes send a packet. */
export interface Egress {
  link: Link;
  gateway?: string;
  /** The route's own choice of a source address. */
  source?: string;
  /** `guess`: routes were not read, or do not tell. With `none` there is no route, and `link` is a guess too. */
  route: 'read' | 'guess' | 'none';
}

/** `first` opens a connection, `reply` answers it, and `later` is the client's next packet. */
export type Phase = 'first' | 'reply' | 'later';

/** All that can change on the way. */
export interface Packet {
  source: Address;
  destination: Address;
  mark: number;
  'ct-mark': number;
  /** The bits of each mark whose value is not known. */
  unknownBits: { mark: number; 'ct-mark': number };
  /** `raw` until conntrack has seen it. */
  tracking: 'raw' | 'new' | 'established' | 'invalid' | 'untracked';
  /** These two describe the connection, so they hold for its replies too. */
  translated: 'no' | 'dnat' | 'ipvs';
  masqueraded: boolean;
  /** The last routing decision. Undefined before the first, and for a packet that arrives for the node. */
  egress: Egress | undefined;
  /** The affinity lists that it was added to. */
  remembers: readonly string[];
  affinitySeconds: number | 'unknown' | undefined;
}

/** A connection as its first packet entered the node. */
export interface Opening {
  sender: Sender;
  protocol: Protocol;
  source: Address;
  destination: Address;
  /** Undefined for the node's own. */
  inLink: Link | undefined;
}

export type Verdict = 'forward' | 'reject' | 'drop' | 'untouched' | 'unknown';

/** One way that a packet may end on a node, or leave it. */
export interface Outcome {
  /** `forward` and `untouched` both get through: the first belongs to a translated connection. */
  verdict: Verdict;
  /** For an outcome that is not certain, only an even split of the share that is in doubt. */
  probability: number;
  /** Every way to decide the undecided matches leads to this verdict and backend. */
  certain: boolean;
  /** How many undecided matches it assumes to be true. */
  assumptions: number;
  /** With `unknown`: the rules were too many to follow, or loop. */
  gaveUp: boolean;
  /** Where the connection was translated to, even if the packet was dropped after that. */
  backend: string | undefined;
  masquerade: boolean;
  /** It ends at a socket of the node itself. */
  local: boolean;
  /** The packet as it leaves, with its device and next hop, or as the rule that stopped it saw it. */
  packet: Packet;
  phase: Phase;
  /** Where it was stopped. */
  hook: Hook | undefined;
  opening: Opening;
  trail: Trail | undefined;
}

export function stepsOf(trail: Trail | undefined): RuleStep[] {
  const steps: RuleStep[] = [];
  for (let step = trail; step; step = step.previous) steps.push(step);
  return steps.reverse();
}

export function isRefusal({ verdict }: Outcome): boolean {
  return verdict === 'drop' || verdict === 'reject';
}

export function getsThrough({ verdict }: Outcome): boolean {
  return verdict === 'forward' || verdict === 'untouched';
}
