import type { Family } from '../../../base/net/address.ts';
import type { DiffLine } from './line.ts';

/** Each is read and loaded by its own tool. */
export type Tool = 'iptables' | 'nftables' | 'ipvs' | 'ipset' | 'addresses';

export interface RuleLocation {
  tool: Tool;
  family: Family;
  /** iptables and nftables only. */
  table?: string;
  kind: 'table' | 'chain' | 'set' | 'server' | 'device';
  /** A virtual server's is as `ipvsadm` takes it: `-t 10.96.0.1:443`. */
  name: string;
}

export interface BlockDifference extends RuleLocation {
  /** Which sides have the block at all. */
  presence: 'expected' | 'actual' | 'both';
  lines: DiffLine[];
}
