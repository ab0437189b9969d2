// What `diff -o json` prints. Scripts rely on it: add fields, never change them.

import type { PrintedLine } from '../../dataplane/kube-proxy/compare/line.ts';
import type { RuleLocation } from '../../dataplane/kube-proxy/compare/types.ts';
import type { ProxyMode } from '../../dataplane/kube-proxy/config/types.ts';
import type { Difference, Residue } from '../../dataplane/kube-proxy/expect/types.ts';

export interface DiffEntry extends RuleLocation {
  change: Difference['change'];
  /** Empty for what all Services share, and for leftovers that name none. */
  services: string[];
  /** Set when the difference is harmless, and does not count for the exit code. */
  residue?: Residue;
  lines: PrintedLine[];
}

export interface NodeDiff {
  node: string;
  mode?: ProxyMode;
  version?: string;
  /** With `not-checked`, the differences are those of the parts that could be read. */
  state: 'checked' | 'not-checked' | 'not-applicable';
  reasonCode?: string;
  reason?: string;
  /** The differences were seen in two readings running. */
  confirmed: boolean;
  differences: DiffEntry[];
}

export interface DiffReport {
  schemaVersion: 1;
  status: 'healthy' | 'problems' | 'incomplete';
  nodes: NodeDiff[];
  notes: string[];
}
