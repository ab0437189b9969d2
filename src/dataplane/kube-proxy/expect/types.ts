import type { Family } from '../../../base/net/address.ts';
import type { Protocol } from '../../../base/net/socket.ts';
import type { IptablesBackend, Ruleset } from '../../../kernel/types.ts';
import type { Gap, NodeState } from '../../../model/evidence.ts';
import type { ClusterView } from '../../../model/view.ts';
import type { DiffLine } from '../compare/line.ts';
import type { RuleLocation } from '../compare/types.ts';
import type { ProxyMode, ProxyProfile } from '../config/types.ts';
import type { PodTraffic, PortId, ServicePortPlan } from '../plan/types.ts';

export interface ExpectationContext {
  cluster: ClusterView;
  state: NodeState;
  profile: ProxyProfile;
  /** For a kube-proxy that runs under another name than its Node's. */
  knowsNoLocalEndpoints?: boolean;
}

/** Why a difference is no fault. */
export type Residue = 'draining' | 'unreferenced' | 'probe' | 'excluded' | 'repeated-jump' | 'contested' | 'in-flight';

/** Where the packets go that a rule, element or server matches. */
export interface RuleDestination {
  /** Undefined for a node port. */
  ip?: string;
  port: number;
  protocol: Protocol;
}

/** How one chain, set, virtual server or device differs. A shared one gives one difference for each owner. */
export interface Difference extends RuleLocation {
  /** `missing` and `extra` when every changed line is; a reordering is `altered`. */
  change: 'missing' | 'extra' | 'altered';
  lines: DiffLine[];
  /** Empty for rules that all Services share, and for lines that show no owner. A Service may no longer exist. */
  owners: PortId[];
  /** It is in the rules that all Services share, not in an entry for one Service. */
  plumbing?: boolean;
  /** Those that the changed lines name. */
  destinations: RuleDestination[];
  residue?: Residue;
}

/** One family on one node. */
export interface FamilyFacts {
  family: Family;
  nodeIp: string | undefined;
  podTraffic: PodTraffic | undefined;
  /** The addresses on which node ports answer. */
  nodePortIps: string[] | 'all';
}

export interface Expectation {
  /** iptables when the profile has no mode. */
  mode: ProxyMode;
  /** The iptables backend that kube-proxy writes to, when the reading shows it. */
  backend: IptablesBackend | undefined;
  /** Those that have Services or rules. */
  families: FamilyFacts[];
  /** For a Service that changed lately, from the state that fits the node best. */
  plans: ServicePortPlan[];
  /** In built-in iptables chains, kube-proxy's jumps alone. */
  expected: Ruleset;
  /** What the node has of kube-proxy's, in this mode and backend. Other modes' and backends' leftovers are not here. */
  actual: Ruleset;
  /** Those with no `residue` are real. Nothing here comes from a dump that is not whole. */
  differences: Difference[];
  /** Why some of the rules could not be compared. */
  gap?: Gap;
}
