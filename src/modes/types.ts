import type { Ruleset } from '../kernel/types.ts';
import type { Family } from '../net/address.ts';
import type { Vantage } from '../routes/route.ts';
import type { PodTraffic, Route } from '../routes/types.ts';

/** What a mode needs to know of one family on one node. */
export interface NodeSettings extends Vantage {
  family: Family;
  podTraffic: PodTraffic | undefined;
  masqueradeAll: boolean;
  /** The masquerade mark, as a number with one bit set. */
  mark: number;
  nodePortIps: string[] | 'all';
  /** On real interfaces, leaving out loopback and link-local ones. */
  hostIps: string[];
  localhostNodePorts: boolean;
  scheduler: string;
  serviceCidrs: string[];
  /** iptables leaves comments off endpoints' rules in a large cluster. */
  largeCluster: boolean;
  /** These depend on the host's kernel and tools. */
  nfacct: boolean;
  dropsInvalid: boolean;
  randomFully: boolean;
}

export type Renderer = (routes: Route[], settings: NodeSettings) => Ruleset;
