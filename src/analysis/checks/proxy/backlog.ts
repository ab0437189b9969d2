import { metricsOf } from '../../../dataplane/kube-proxy/discover/metrics.ts';
import { type SyncProgress, syncProgress } from '../../../dataplane/kube-proxy/discover/progress.ts';
import type { Gap } from '../../../model/evidence.ts';
import type { NodeContext } from '../../types.ts';

export interface Backlog extends SyncProgress {
  /** It was there in the reading before, and no sync has succeeded since. */
  lasted: boolean;
  /** A change is known to have waited past the lag budget. `backlogMs` cannot show that: it may all be idle time. */
  waited: boolean;
}

export function earlierProgress({ previous }: NodeContext, { family }: SyncProgress): SyncProgress | undefined {
  return previous && syncProgress(metricsOf(previous)).find((earlier) => earlier.family === family);
}

/** The loops that have a change waiting, longest first. One that has synced since the last reading is merely busy. */
export function backlogsOf(context: NodeContext): Backlog[] {
  const loops = syncProgress(metricsOf(context.state));
  // The metrics were read no earlier than the last moment that they name.
  const readMs = Math.max(...loops.flatMap(({ queuedMs, syncedMs = 0 }) => [queuedMs, syncedMs]));
  return loops
    .flatMap((progress) => {
      const earlier = earlierProgress(context, progress);
      if (progress.backlogMs === 0 || (earlier && earlier.syncedMs !== progress.syncedMs)) return [];
      const lasted = earlier !== undefined && earlier.backlogMs > 0;
      return { ...progress, lasted, waited: lasted || readMs - progress.queuedMs > context.lagBudgetMs };
    })
    .sort((left, right) => right.backlogMs - left.backlogMs);
}

/** A change is queued long after the last sync, which is how a hung loop looks, and also an idle one waking up. */
export function undecidedBacklog(context: NodeContext): Gap | undefined {
  if (!backlogsOf(context).some(({ backlogMs, waited }) => !waited && backlogMs > context.lagBudgetMs))
    return undefined;
  const reason =
    'kube-proxy had a change queued, and one reading cannot show whether it wrote it. Read the node again.';
  return { reasonCode: 'sync-pending', reason };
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
