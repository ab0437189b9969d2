import type { Family } from '../../../base/net/address.ts';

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

export interface DiffLine {
  /** `-` is expected and absent, `+` is present and not expected, a space is context. */
  sign: '-' | '+' | ' ';
  /** A whole command of the tool: `-A KUBE-SERVICES -d ...`. */
  text: string;
}

export interface BlockDifference extends RuleLocation {
  /** Which sides have the block at all. */
  presence: 'expected' | 'actual' | 'both';
  lines: DiffLine[];
}
