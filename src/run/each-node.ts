import pLimit from 'p-limit';
import type { Run } from './open.ts';

const MAX_AT_ONCE = 20;
/** Dumps grow with the number of Services, so large clusters get fewer in memory at once. */
const SERVICES_AT_ONCE = 30_000;
/** Summed over nodes. Collecting more often saves little memory, and costs time. */
const SERVICES_PER_COLLECTION = 4000;

/** Visits the run's nodes in parallel. Results are in the order of `run.nodes`. */
export function eachNode<Result>(
  run: Run,
  visit: (node: string) => Promise<Result>,
  { keepPods = false } = {},
): Promise<Result[]> {
  const { source, options, nodes, cluster } = run;
  const fitting = Math.floor(SERVICES_AT_ONCE / Math.max(1, cluster.objects.Service.length));
  // Saved readings cost processor time only, which overlapping cannot save.
  const limit = pLimit(cluster.origin === 'live' ? Math.max(2, Math.min(MAX_AT_ONCE, fitting)) : 1);
  for (const node of nodes) options.onProgress?.(node, 'waiting');
  let uncollected = 0;
  return limit.map(nodes, async (node) => {
    if (uncollected >= SERVICES_PER_COLLECTION) {
      options.collectGarbage?.();
      uncollected = 0;
    }
    try {
      return await visit(node);
    } catch (error) {
      limit.clearQueue();
      throw error;
    } finally {
      uncollected += cluster.objects.Service.length;
      if (!keepPods) await source.release(node);
      options.onProgress?.(node, 'done');
    }
  });
}
