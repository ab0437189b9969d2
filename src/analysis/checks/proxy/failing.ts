// The kernel, or the tool that talks to it, refuses every sync.

import { sortedUnique } from '../../../base/util.ts';
import { type LogEntry, logOf, quoted, syncErrors, timeOf } from '../../../dataplane/kube-proxy/discover/log.ts';
import { metricsOf } from '../../../dataplane/kube-proxy/discover/metrics.ts';
import { type SyncProgress, syncProgress } from '../../../dataplane/kube-proxy/discover/progress.ts';
import { DIFF_STEP } from '../../remedies.ts';
import type { NodeContext, Observation } from '../../types.ts';
import { type Backlog, backlogsOf, earlierProgress } from './backlog.ts';
import { findCulprit } from './culprit.ts';
import { harmOf, logSteps, wrongRules } from './effects.ts';

/** The last error, if kube-proxy would have retried and logged again by now were it older. */
function currentError({ state, profile }: NodeContext, progress: SyncProgress[]): LogEntry | undefined {
  const log = logOf(state);
  const error = syncErrors(log).at(-1);
  if (!error) return undefined;
  const near = state.finished ?? progress[0]?.queuedMs ?? 0;
  const lastLogged = timeOf(log.findLast(({ stamp }) => stamp !== undefined) ?? error, near);
  const times = [state.finished, lastLogged, ...progress.map(({ syncedMs }) => syncedMs)];
  const latest = Math.max(...times.filter((time) => time !== undefined));
  return latest - (timeOf(error, near) ?? latest) <= 3 * profile.config.syncPeriodMs ? error : undefined;
}

function failsBehind(context: NodeContext, backlog: Backlog, error: LogEntry | undefined): boolean {
  const { syncedMs, failures, waited } = backlog;
  if (error && (timeOf(error, backlog.queuedMs) ?? Number.POSITIVE_INFINITY) > (syncedMs ?? 0)) return true;
  // The log dates the failures before the last success.
  if (failures === 0 || (error && syncedMs !== undefined)) return false;
  return syncedMs === undefined || waited || wrongRules(context).length > 0;
}

/** Timestamps cannot clear it: one family's successes hide the other's failures, and IPVS carries on past errors. */
function failsUnseen(context: NodeContext, progress: SyncProgress[], error: LogEntry | undefined): boolean {
  const { state, profile } = context;
  const [both] = progress.filter(({ family }) => family === undefined);
  const isWrong = wrongRules(context).length > 0;
  if (progress.length === 0) {
    const isUnread = state.rules.iptables.length + state.rules.nftables.length === 0;
    return error !== undefined && (isWrong || (isUnread && syncErrors(logOf(state)).length >= 3));
  }
  if (!isWrong || (!both && profile.mode !== 'ipvs')) return false;
  if (state.proxyLog) return error !== undefined;
  return (
    both !== undefined && (both.fullFailures > 0 || both.failures > (earlierProgress(context, both) ?? both).failures)
  );
}

/** A periodic sync queues nothing, so its failures leave no backlog. */
function failsSinceLastSuccess(context: NodeContext, progress: SyncProgress[]): boolean {
  if (progress.length === 0) return false;
  const syncedMs = Math.max(...progress.map((each) => each.syncedMs ?? each.queuedMs));
  const since = syncErrors(logOf(context.state)).filter((entry) => (timeOf(entry, syncedMs) ?? 0) > syncedMs);
  return since.length >= (wrongRules(context).length > 0 ? 1 : 2);
}

export function syncFailing(context: NodeContext): Observation | undefined {
  const progress = syncProgress(metricsOf(context.state));
  const error = currentError(context, progress);
  const failing = backlogsOf(context).filter((backlog) => failsBehind(context, backlog, error));
  const isLogged = error !== undefined && failsSinceLastSuccess(context, progress);
  if (failing.length === 0 && !isLogged && !failsUnseen(context, progress, error)) return undefined;
  const culprit = findCulprit(error, context);
  const harm = harmOf(context);
  const only = failing.length === 1 && progress.length > 1 ? `${failing[0]?.family} ` : '';
  const triggers = (culprit?.services ?? []).filter((service) => context.scope.includes(service));
  return {
    code: 'proxy-sync-failing',
    severity: harm.severity,
    services: sortedUnique([...harm.services, ...triggers]),
    cause: culprit?.cause ?? 'unknown',
    summary: `kube-proxy cannot write its ${only}rules: ${culprit?.text ?? 'its syncs fail'}`,
    evidence: [
      ...(error ? quoted(error) : []),
      ...(failing.length > 0 ? failing : progress).flatMap(({ evidence }) => evidence),
    ],
    next: [...(culprit?.next ?? []), ...logSteps(context), DIFF_STEP],
    settled: failing.some(({ lasted }) => lasted),
  };
}
