import type { NodeState } from '../../../model/evidence.ts';
import type { ProxyProfile } from '../config/types.ts';
import { meanOf, metricsOf, SYNC } from './metrics.ts';

/** For the watch to deliver and the process to be scheduled, on a busy machine. */
const MARGIN_MS = 1500;
/** Assumed when there are no metrics. */
const USUAL_SYNC_MS = 250;
/** The longest wait for a sync. Beyond it, the run reports lag instead of waiting. */
export const MAX_SYNC_ALLOWANCE_MS = 30_000;

export interface ProxyTimings {
  syncSeconds?: number;
  programmingLatencySeconds?: number;
}

/** Means since kube-proxy started, of the slower IP family. */
export function proxyTimings(state: Pick<NodeState, 'metrics'>): ProxyTimings {
  const metrics = metricsOf(state);
  return {
    syncSeconds: meanOf(metrics, `${SYNC}_duration_seconds`),
    programmingLatencySeconds: meanOf(metrics, 'kubeproxy_network_programming_duration_seconds'),
  };
}

/** A change may just miss a sync, wait out `minSyncPeriod`, and then need a sync of its own. */
export function lagBudgetMs(profile: ProxyProfile, state?: Pick<NodeState, 'metrics'>): number {
  const syncSeconds = state && proxyTimings(state).syncSeconds;
  const fullSyncSeconds = state && meanOf(metricsOf(state), 'kubeproxy_sync_full_proxy_rules_duration_seconds');
  const usual = Math.max(USUAL_SYNC_MS, (syncSeconds ?? 0) * 1000);
  const slowest = Math.max(usual, (fullSyncSeconds ?? 0) * 1000);
  const pause = Math.max(profile.config.minSyncPeriodMs, 1000);
  return Math.round(pause + Math.min(usual + slowest, MAX_SYNC_ALLOWANCE_MS) + MARGIN_MS);
}
