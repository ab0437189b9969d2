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
  /** It is part of what the running kube-proxy writes. */
  own: boolean;
}

export interface Chain extends Location {
  texts: string[];
  /** Filled as rules are reached. */
  parsed: Rule[];
  neighbour(name: string): Chain | undefined;
  sets: Map<string, NftSet> | undefined;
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
  /** The match that could not be decided, which this step takes to hold, or with `continue` to fail. */
  doubt?: string;
}

/** Steps, newest first. Paths that fork share what came before. */
export interface Trail extends RuleStep {
  previous: Trail | undefined;
}

/** An interface: one of `names`, or a pod's own, of which only some names can be ruled out. */
export type Link = { names: string[] } | { role: 'pod' | 'uplink'; never: string[] };

export interface Sender {
  kind: 'node' | 'pod' | 'outside';
  /** Undefined for the node, which takes the address that the kernel would. */
  ip?: string;
  port?: number;
  /** The interface that it arrives on, when that is known. */
  device?: string;
  /** Makes `ip` an example of these addresses. Others' rules that tell them apart are then undecided. */
  standsFor?: { within: Range; except: Range[] };
  /** The affinity lists that hold it. Undefined goes by the members that were read. */
  remembered?: string[];
}

export interface Destination extends SocketAddress {
  protocol: Protocol;
}

export interface Address extends SocketAddress {
  value: bigint;
}

/** All that can change on the way. */
export interface Packet {
  destination: Address;
  mark: number;
  'ct-mark': number;
  /** `raw` until conntrack has seen it. */
  tracking: 'raw' | 'new' | 'established' | 'untracked';
  translated: 'no' | 'dnat' | 'ipvs';
  masqueraded: boolean;
  /** The affinity lists that it was added to. */
  remembers: readonly string[];
  affinitySeconds: number | 'unknown' | undefined;
}

/** One way that a packet may take. */
export interface Branch {
  packet: Packet;
  /** The random choices made so far, and their probability. */
  randomChoices: string;
  share: number;
  /** The share, halved at each undecided match. It is whole again when the halves meet. */
  weight: number;
  trail: Trail | undefined;
  /** Set once its fate is known. `accept` ends one base chain only. */
  end?: 'accept' | 'drop' | 'reject' | 'unknown';
}

export type Verdict = 'forward' | 'reject' | 'drop' | 'untouched' | 'unknown';

export interface Outcome {
  verdict: Verdict;
  probability: number;
  /** False when it depends on a match that could not be decided. `probability` is then only a weight. */
  certain: boolean;
  /** Where it was translated to, even if it was dropped after that. */
  backend: string | undefined;
  masquerade: boolean;
  /** It ends at a socket of the node itself. */
  local: boolean;
  untracked: boolean;
  remembers: readonly string[];
  /** How long the affinity lasts that chose the backend, or that IPVS will keep. */
  affinitySeconds: number | 'unknown' | undefined;
  trail: Trail | undefined;
}

export function stepsOf(trail: Trail | undefined): RuleStep[] {
  const steps: RuleStep[] = [];
  for (let step = trail; step; step = step.previous) steps.push(step);
  return steps.reverse();
}
