import type { Area } from '../checks/types.ts';
import type { ProxyOverrides } from '../proxy/types.ts';
import type { FailOn } from '../report/types.ts';

/** What the user asked about. */
export interface Selection {
  targets?: string[];
  namespace?: string;
  /** A label selector on Services. */
  selector?: string;
  nodes?: string[];
  nodeSelector?: string;
  /** `pod/NAME` or `NAMESPACE/NAME`. */
  client?: string;
  allNodes?: boolean;
}

export type NodePhase = 'waiting' | 'starting' | 'reading' | 'confirming' | 'done';

export type ProgressListener = (node: string, phase: NodePhase) => void;

export interface RunOptions extends Selection {
  overrides?: ProxyOverrides;
  /** Replaces the lag budget. */
  settleMs?: number;
  /** The areas to check; all by default. */
  areas?: readonly Area[];
  /** Codes and areas to keep, and to leave out. */
  only?: string[];
  skip?: string[];
  failOn?: FailOn;
  /** What a suggested command needs in order to reach the same cluster or files: `--context prod`. */
  commandContext?: { kubectl: string[]; plugin: string[] };
  onProgress?: ProgressListener;
}
