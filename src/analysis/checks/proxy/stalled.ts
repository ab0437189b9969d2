// kube-proxy has changes to write, but its syncs are slow or do not finish.
import { shortened } from '../../../base/util.ts';
import { SYNC, total } from '../../../dataplane/kube-proxy/discover/metrics.ts';
import { pendingChanges } from '../../../dataplane/kube-proxy/discover/progress.ts';
import { answers, hangs } from '../../../dataplane/kube-proxy/discover/signs.ts';
import { MAX_SYNC_ALLOWANCE_MS, proxyTimings } from '../../../dataplane/kube-proxy/discover/timing.ts';
import type { Gap } from '../../../model/evidence.ts';
import { DIFF_STEP } from '../../remedies.ts';
import type { Observation } from '../../types.ts';
import { captureAndRestartSteps, podText, secondsText } from './effects.ts';
import type { Backlog, SyncHealth } from './sync-health.ts';

/** The first syncs write all rules, so their duration says little about later syncs. */
const MIN_SYNCS_FOR_AVERAGE = 10;

const worstBacklog = ({ backlogs }: SyncHealth): Backlog | undefined =>
  backlogs.find(({ waited }) => waited) ?? backlogs[0];

/** The health port's 503, unless it is about a node that is being removed. */
export function unhealthyAnswer({ context: { state, cluster } }: SyncHealth): string | undefined {
  if (cluster.nodes.get(state.node)?.metadata.deletionTimestamp) return undefined;
  for (const { port, path, result } of state.healthz) {
    if (typeof result !== 'object' || result.status !== 503 || /"nodeEligible": ?false/.test(result.body)) continue;
    return `port ${port} answers ${path} with 503: ${shortened(result.body.trim(), 200)}`;
  }
  return undefined;
}

export const isFrozen = ({ context: { state } }: SyncHealth): boolean => !answers(state) && hangs(state);

/** While a sync runs its timestamps do not move, so only its usual duration tells a slow loop from a hung one. */
export function syncsAreSlow(health: SyncHealth): boolean {
  const { context, metrics, backlogs, rulesAreWrong } = health;
  const syncMs = (proxyTimings(context.state).syncSeconds ?? 0) * 1000;
  const isBehind = unhealthyAnswer(health) !== undefined || (backlogs.length > 0 && rulesAreWrong);
  if (isBehind && syncMs > MAX_SYNC_ALLOWANCE_MS / 2) return true;
  return (
    syncMs > 4 * MAX_SYNC_ALLOWANCE_MS && total(metrics, `${SYNC}_duration_seconds_count`) >= MIN_SYNCS_FOR_AVERAGE
  );
}

export function backlogIsOverdue(health: SyncHealth): boolean {
  const { context, metrics, rulesAreWrong } = health;
  const backlog = worstBacklog(health);
  if (!backlog) return false;
  const isPastBudget = backlog.backlogMs > context.lagBudgetMs;
  if (rulesAreWrong) return isPastBudget || backlog.waited;
  // After an idle period a change is picked up at once, but the last sync's timestamp stays old until this sync ends.
  const isWorkLeft = pendingChanges(metrics).length > 0 || backlog.backlogMs > 2 * context.profile.config.syncPeriodMs;
  return backlog.waited && isPastBudget && isWorkLeft;
}

/**
 * A change was queued long after the last sync. A hung loop looks like that, but so does one that was idle until now.
 */
export function undecidedBacklog({ backlogs, context }: SyncHealth): Gap | undefined {
  if (!backlogs.some(({ backlogMs, waited }) => !waited && backlogMs > context.lagBudgetMs)) return undefined;
  const reason =
    'kube-proxy had a change queued, and one reading cannot show whether it wrote it. Read the node again.';
  return { reasonCode: 'sync-pending', reason };
}

function queueEvidence(health: SyncHealth): string[] {
  const pending = pendingChanges(health.metrics).map(({ line }) => line);
  return [worstBacklog(health)?.evidence ?? [], pending, unhealthyAnswer(health) ?? []].flat();
}

export function frozen({ context, harm }: SyncHealth): Observation {
  const { state, previous } = context;
  const silent = state.healthz.filter(({ result }) => result === 'hung');
  return {
    code: 'proxy-hung',
    ...harm,
    cause: 'frozen',
    summary: 'kube-proxy is frozen: it accepts connections, but answers none',
    evidence: [
      ...(state.gaps.metrics?.reasonCode === 'port-hung' ? ['the metrics port gave no answer'] : []),
      ...silent.map(({ port, path }) => `port ${port} gave no answer to ${path}`),
      ...podText(context),
    ],
    next: captureAndRestartSteps(context),
    settled: previous && hangs(previous),
  };
}

export function loopHung(health: SyncHealth): Observation {
  return {
    code: 'proxy-hung',
    ...health.harm,
    cause: 'sync loop',
    summary: 'kube-proxy has queued changes, but its sync loop does not finish',
    evidence: queueEvidence(health),
    next: captureAndRestartSteps(health.context),
    settled: !unhealthyAnswer(health) && worstBacklog(health)?.lasted && !health.rulesAreWrong,
  };
}

function lagging(health: SyncHealth, cause: string, summary: string): Observation {
  const { syncSeconds, programmingLatencySeconds: latency } = proxyTimings(health.context.state);
  return {
    code: 'proxy-lagging',
    ...health.harm,
    cause,
    summary,
    evidence: [
      ...queueEvidence(health),
      ...(syncSeconds === undefined ? [] : [`a sync takes ${secondsText(syncSeconds * 1000)} on average`]),
      ...(latency === undefined ? [] : [`a change reaches the rules after ${secondsText(latency * 1000)} on average`]),
      `minSyncPeriod is ${secondsText(health.context.profile.config.minSyncPeriodMs)}`,
    ],
    next: [{ ...DIFF_STEP, why: 'See whether it has caught up' }],
  };
}

export const slowSyncs = (health: SyncHealth): Observation =>
  lagging(health, 'slow syncs', 'kube-proxy syncs so slowly that its rules lag behind the API server');

export const changesQueued = (health: SyncHealth): Observation =>
  lagging(health, 'queued', 'kube-proxy has queued changes that it has not written yet');
