// What kube-proxy's metrics, log and health port say about its syncs. `health.ts` makes the diagnosis from it.
import type { LogEntry } from '../../../dataplane/kube-proxy/discover/log.ts';
import { type Metrics, metricsOf } from '../../../dataplane/kube-proxy/discover/metrics.ts';
import { type SyncProgress, syncProgress } from '../../../dataplane/kube-proxy/discover/progress.ts';
import type { ExplainerContext, Severity } from '../../types.ts';
import { harmOf, wrongRules } from './effects.ts';

/** A sync loop with a change that it has not written. */
export interface Backlog extends SyncProgress {
  /** It was there in the reading before, and no sync has succeeded since. */
  lasted: boolean;
  /** A change is known to have waited past the lag budget. `backlogMs` cannot show that: it may all be idle time. */
  waited: boolean;
}

export interface SyncHealth {
  context: ExplainerContext;
  metrics: Metrics;
  log: LogEntry[];
  /** One for each IP family, or one for both. Empty without metrics. */
  loops: SyncProgress[];
  /** The same in the reading before. */
  earlierLoops: SyncProgress[];
  /** Longest first. */
  backlogs: Backlog[];
  /** When kube-proxy last received a change. Undefined without metrics. */
  lastChangeMs: number | undefined;
  rulesAreWrong: boolean;
  harm: { severity: Severity; services: string[] };
}

export const sameLoop = (loops: SyncProgress[], { family }: SyncProgress): SyncProgress | undefined =>
  loops.find((loop) => loop.family === family);

/** A loop that has synced since the last reading is merely busy. */
function backlogsOf(loops: SyncProgress[], earlierLoops: SyncProgress[], lagBudgetMs: number): Backlog[] {
  // The metrics were read no earlier than the newest timestamp in them.
  const readMs = Math.max(...loops.flatMap(({ queuedMs, syncedMs = 0 }) => [queuedMs, syncedMs]));
  return loops
    .flatMap((loop) => {
      const earlier = sameLoop(earlierLoops, loop);
      if (loop.backlogMs === 0 || (earlier && earlier.syncedMs !== loop.syncedMs)) return [];
      const lasted = earlier !== undefined && earlier.backlogMs > 0;
      return { ...loop, lasted, waited: lasted || readMs - loop.queuedMs > lagBudgetMs };
    })
    .sort((left, right) => right.backlogMs - left.backlogMs);
}

export function syncHealthOf(context: ExplainerContext): SyncHealth {
  const { previous, lagBudgetMs } = context;
  const { metrics, log } = context.analysis;
  const loops = syncProgress(metrics);
  const earlierLoops = previous ? syncProgress(metricsOf(previous)) : [];
  return {
    context,
    metrics,
    log,
    loops,
    earlierLoops,
    backlogs: backlogsOf(loops, earlierLoops, lagBudgetMs),
    lastChangeMs: loops.length > 0 ? Math.max(...loops.map(({ queuedMs }) => queuedMs)) : undefined,
    rulesAreWrong: wrongRules(context).length > 0,
    harm: harmOf(context),
  };
}
