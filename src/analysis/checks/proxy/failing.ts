// The kernel, or the tool that talks to it, refuses every sync.
import { counted, sortedUnique } from '../../../base/util.ts';
import {
  exitLogEntry,
  type LogEntry,
  parseLog,
  quoted,
  syncErrors,
  timeOf,
} from '../../../dataplane/kube-proxy/discover/log.ts';
import { proxyContainerStatus } from '../../../dataplane/kube-proxy/discover/pod.ts';
import { DIFF_STEP } from '../../remedies.ts';
import type { Observation } from '../../types.ts';
import { findSyncFailureCause } from './culprit.ts';
import { logSteps } from './effects.ts';
import { type Backlog, type SyncHealth, sameLoop } from './sync-health.ts';

/** kube-proxy retries at least once per sync period, so an error older than this many periods has stopped. */
const ERROR_EXPIRY_PERIODS = 3;

/** The last sync error, unless it is so old that kube-proxy must have retried since without an error. */
function currentError({ context: { state, profile }, log, loops }: SyncHealth): LogEntry | undefined {
  const error = syncErrors(log).at(-1);
  if (!error) return undefined;
  const near = state.finished ?? loops[0]?.queuedMs ?? 0;
  const lastLogged = timeOf(log.findLast(({ stamp }) => stamp !== undefined) ?? error, near);
  const times = [state.finished, lastLogged, ...loops.map(({ syncedMs }) => syncedMs)];
  const latest = Math.max(...times.filter((time) => time !== undefined));
  return latest - (timeOf(error, near) ?? latest) <= ERROR_EXPIRY_PERIODS * profile.config.syncPeriodMs
    ? error
    : undefined;
}

/**
 * The error on which the previous run ended, until the new run has shown that it can sync. Failing syncs fail the
 * liveness probe, so they are also why kube-proxy restarts.
 */
export function errorOfLastRun({ context: { state, profile, cluster }, log, loops }: SyncHealth): LogEntry | undefined {
  const status = profile.pod && proxyContainerStatus(profile.pod);
  const running = status?.state?.running;
  const isDown = status !== undefined && !running;
  if ((status?.state?.terminated ?? status?.lastState?.terminated)?.reason === 'OOMKilled') return undefined;
  const uptimeMs = (cluster.time ?? Number.NaN) - Date.parse(running?.startedAt ?? '');
  const limitMs = ERROR_EXPIRY_PERIODS * profile.config.syncPeriodMs;
  const isUnproven =
    loops.length > 0 ? loops.some(({ syncedMs }) => syncedMs === undefined) : isDown || uptimeMs <= limitMs;
  if (!isUnproven || uptimeMs > limitMs) return undefined;
  const lastRun = isDown && state.proxyLog ? log : parseLog(state.previousProxyLog ?? '');
  const lastError = exitLogEntry(lastRun);
  return lastError && syncErrors(lastRun).includes(lastError) ? lastError : undefined;
}

function failingBacklogs({ backlogs, rulesAreWrong }: SyncHealth, error: LogEntry | undefined): Backlog[] {
  return backlogs.filter(({ syncedMs, queuedMs, failures, waited }) => {
    if (error && (timeOf(error, queuedMs) ?? Number.POSITIVE_INFINITY) > (syncedMs ?? 0)) return true;
    const failedBeforeLastSuccess = error !== undefined && syncedMs !== undefined;
    return failures > 0 && !failedBeforeLastSuccess && (syncedMs === undefined || waited || rulesAreWrong);
  });
}

/** Any one of these shows that syncs fail. */
const SIGNS: Record<string, (health: SyncHealth, error: LogEntry | undefined) => boolean> = {
  'a change waits behind a failure': (health, error) => failingBacklogs(health, error).length > 0,

  // A periodic sync queues nothing, so its failures leave no backlog.
  'errors were logged after the last success': ({ loops, log, rulesAreWrong }, error) => {
    if (!error || loops.length === 0) return false;
    const syncedMs = Math.max(...loops.map((loop) => loop.syncedMs ?? loop.queuedMs));
    const since = syncErrors(log).filter((entry) => (timeOf(entry, syncedMs) ?? 0) > syncedMs);
    return since.length >= (rulesAreWrong ? 1 : 2);
  },

  'there are no metrics, and the log has errors': ({ loops, log, rulesAreWrong, context: { state } }, error) => {
    const rulesAreUnread = state.rules.iptables.length + state.rules.nftables.length === 0;
    return (
      loops.length === 0 && error !== undefined && (rulesAreWrong || (rulesAreUnread && syncErrors(log).length >= 3))
    );
  },

  // Where both families share one timestamp, or IPVS mode carries on past an error, a success hides a failure.
  'rules are wrong, and errors hide behind successes': ({ loops, earlierLoops, rulesAreWrong, context }, error) => {
    const shared = loops.find(({ family }) => family === undefined);
    if (!rulesAreWrong || loops.length === 0 || (!shared && context.profile.mode !== 'ipvs')) return false;
    if (context.state.proxyLog) return error !== undefined;
    return (
      shared !== undefined &&
      (shared.fullFailures > 0 || shared.failures > (sameLoop(earlierLoops, shared) ?? shared).failures)
    );
  },

  'the last run ended on a failing sync': (health) => errorOfLastRun(health) !== undefined,
};

export function syncsFail(health: SyncHealth): boolean {
  const error = currentError(health);
  return Object.values(SIGNS).some((shows) => shows(health, error));
}

export function syncFailing(health: SyncHealth): Observation {
  const { context, harm, loops } = health;
  const current = currentError(health);
  const lastRun = current ? undefined : errorOfLastRun(health);
  const error = current ?? lastRun;
  const failing = lastRun ? health.backlogs : failingBacklogs(health, current);
  const culprit = findSyncFailureCause(error, context);
  const only = failing.length === 1 && loops.length > 1 ? `${failing[0]?.family} ` : '';
  const triggers = (culprit?.services ?? []).filter((service) => context.scope.includes(service));
  const status = context.profile.pod && proxyContainerStatus(context.profile.pod);
  const restarts = status?.restartCount ? ` (${counted(status.restartCount, 'restart')})` : '';
  const isPrevious = lastRun !== undefined && status?.state?.running !== undefined;
  return {
    code: 'proxy-sync-failing',
    severity: harm.severity,
    services: sortedUnique([...harm.services, ...triggers]),
    cause: culprit?.cause ?? 'unknown',
    summary: `kube-proxy cannot write its ${only}rules: ${culprit?.text ?? 'its syncs fail'}`,
    evidence: [
      ...(lastRun ? [`its last run ended on this error${restarts}:`] : []),
      ...(error ? quoted(error) : []),
      ...(failing.length > 0 ? failing : loops).flatMap(({ evidence }) => evidence),
    ],
    next: [...(culprit?.next ?? []), ...logSteps(context, ...(isPrevious ? ['--previous'] : [])), DIFF_STEP],
    settled: !lastRun && failing.some(({ lasted }) => lasted),
  };
}
