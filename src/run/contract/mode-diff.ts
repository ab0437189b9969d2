// What `diff --to-mode -o json` prints. Scripts rely on it: add fields, never change them.
import type { ModeComparison } from '../../analysis/traffic/mode-change.ts';
import type { Gap } from '../../model/evidence.ts';

export interface ModeDiff {
  schemaVersion: 1;
  status: 'healthy' | 'problems' | 'incomplete';
  nodes: ModeComparison[];
  /** Why the answer is partial. A gap with no node concerns the whole run. */
  gaps: (Gap & { node?: string })[];
  /** That the nodes are a sample, and how the evidence was got. */
  notes: string[];
}
