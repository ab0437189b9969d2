import type { Family } from '../../../base/net/address.ts';
import type { Ruleset } from '../../../kernel/types.ts';
import type { NodeIdentity } from '../plan/plan.ts';
import type { PodTraffic, ServicePortPlan } from '../plan/types.ts';

/** What a mode needs to know of one family on one node. */
export interface NodeSettings extends NodeIdentity {
  family: Family;
  podTraffic: PodTraffic | undefined;
  masqueradeAll: boolean;
  /** The masquerade mark, as a number with one bit set. */
  mark: number;
  nodePortIps: string[] | 'all';
  /** On real interfaces, leaving out loopback and link-local ones. */
  hostIps: string[];
  localhostNodePorts: boolean;
  /** nftables mode serves TCP node ports on loopback from a socket of its own. */
  loopbackProxy: boolean;
  scheduler: string;
  serviceCidrs: string[];
  /** iptables leaves comments off endpoints' rules in a large cluster. */
  largeCluster: boolean;
  /** These depend on the host's kernel and tools. */
  nfacct: boolean;
  dropsInvalid: boolean;
  randomFully: boolean;
}

export type Renderer = (plans: ServicePortPlan[], settings: NodeSettings) => Ruleset;
