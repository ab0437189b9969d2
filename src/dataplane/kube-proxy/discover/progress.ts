// The progress of kube-proxy's sync loop, from its own metrics. All times are on the node's clock.
import type { Family } from '../../../base/net/address.ts';
import { type Metrics, type Sample, SYNC, sampleFor } from './metrics.ts';

/** One family's loop, or both together in releases whose metrics do not tell them apart. */
export interface SyncProgress {
  family: Family | undefined;
  queuedMs: number;
  /** Undefined when no sync has ever succeeded. */
  syncedMs: number | undefined;
  /** How long after the last success, or the start, the newest change was queued. Zero when none waits. */
  backlogMs: number;
  failures: number;
  /** A partial sync that fails is followed by a full one, which usually succeeds. */
  fullFailures: number;
  evidence: string[];
}

const FAILURE_COUNTERS = [`${SYNC}_iptables_restore_failures_total`, `${SYNC}_nftables_sync_failures_total`];

/** A timestamp below this has lost its exponent, because the file was truncated. */
const EARLIEST_MS = 1e12;

function instant(sample: Sample | undefined): number | undefined {
  const ms = (sample?.value ?? 0) * 1000;
  return ms >= EARLIEST_MS && !Number.isNaN(new Date(ms).getTime()) ? ms : undefined;
}

export const clockText = (ms: number): string => new Date(ms).toISOString();

export const processStartMs = (metrics: Metrics): number | undefined =>
  instant(metrics.get('process_start_time_seconds')?.[0]);

export function syncProgress(metrics: Metrics): SyncProgress[] {
  const startedMs = processStartMs(metrics);
  return (metrics.get(`${SYNC}_last_queued_timestamp_seconds`) ?? []).flatMap((queued) => {
    const queuedMs = instant(queued);
    if (queuedMs === undefined) return [];
    const family = queued.labels.ip_family as Family | undefined;
    const lastSync = sampleFor(metrics, `${SYNC}_last_timestamp_seconds`, family);
    const syncedMs = instant(lastSync);
    // The start time comes later in the metrics. If it is missing too, the file may have been truncated before the last
    // sync.
    if (syncedMs === undefined && lastSync?.value !== 0 && startedMs === undefined) return [];
    const counters = FAILURE_COUNTERS.flatMap((name) => sampleFor(metrics, name, family) ?? []);
    const failures = counters.reduce((sum, { value }) => sum + value, 0);
    const partial = sampleFor(metrics, `${SYNC}_iptables_partial_restore_failures_total`, family)?.value ?? 0;
    const synced = syncedMs === undefined ? 'no sync has succeeded' : `last successful sync ${clockText(syncedMs)}`;
    return {
      family,
      queuedMs,
      syncedMs,
      backlogMs:
        syncedMs === undefined ? Math.max(1, queuedMs - (startedMs ?? queuedMs)) : Math.max(0, queuedMs - syncedMs),
      failures,
      fullFailures: failures - partial,
      evidence: [
        `${family ?? 'metrics'}: last change queued ${clockText(queuedMs)}, ${synced}`,
        ...counters.filter(({ value }) => value > 0).map(({ line }) => line),
      ],
    };
  });
}

/** Changes that no sync has picked up yet. */
export function pendingChanges(metrics: Metrics): Sample[] {
  return ['service', 'endpoint']
    .flatMap((kind) => metrics.get(`${SYNC}_${kind}_changes_pending`) ?? [])
    .filter(({ value }) => value > 0);
}
