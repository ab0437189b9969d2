import type { Area, NodeContext } from '../analysis/types.ts';
import type { ProxyOverrides } from '../dataplane/kube-proxy/config/types.ts';
import type { FailOn } from './contract/report.ts';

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
  /** The address of a client outside the cluster, which enters at the one node in `nodes`. */
  source?: string;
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
  /** Read no node: only the areas' checks of the API's objects run. */
  apiOnly?: boolean;
  /** Codes and areas to keep, and to leave out. */
  only?: string[];
  skip?: string[];
  failOn?: FailOn;
  /** The flags that let a suggested command reach the same place: kubectl's, ours, and ours where files will not do. */
  commandContext?: { kubectl: string[]; plugin: string[]; live: string[]; saved: boolean };
  onProgress?: ProgressListener;
  /** Sees each reading after the checks have. The run itself keeps a node's findings, not its dump. */
  onReading?(context: NodeContext): void;
  /** Called between nodes of a large cluster. */
  collectGarbage?: () => void;
}
