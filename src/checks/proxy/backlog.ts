import { metricsOf } from '../../proxy/metrics.ts';
import { type SyncProgress, syncProgress } from '../../proxy/progress.ts';
import type { NodeContext } from '../types.ts';

export interface Backlog extends SyncProgress {
  /** It was there in the reading before, and no sync has succeeded since. */
  lasted: boolean;
}

export function earlierProgress({ previous }: NodeContext, { family }: SyncProgress): SyncProgress | undefined {
  return previous && syncProgress(metricsOf(previous)).find((earlier) => earlier.family === family);
}

/** The loops that have a change waiting, longest first. One that has synced since the last reading is merely busy. */
export function backlogsOf(context: NodeContext): Backlog[] {
  return syncProgress(metricsOf(context.state))
    .flatMap((progress) => {
      const earlier = earlierProgress(context, progress);
      if (progress.backlogMs === 0 || (earlier && earlier.syncedMs !== progress.syncedMs)) return [];
      return { ...progress, lasted: earlier !== undefined && earlier.backlogMs > 0 };
    })
    .sort((left, right) => right.backlogMs - left.backlogMs);
}

/** The health port's complaint, unless it is about a node that is being removed. */
export function unhealthyAnswer({ state, cluster }: NodeContext): string | undefined {
  if (cluster.nodes.get(state.node)?.metadata.deletionTimestamp) return undefined;
  for (const { port, path, result } of state.healthz) {
    if (typeof result !== 'object' || result.status !== 503 || /"nodeEligible": ?false/.test(result.body)) continue;
    return `port ${port} answers ${path} with 503: ${result.body.trim().slice(0, 200)}`;
  }
  return undefined;
}
