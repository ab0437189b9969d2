// kube-proxy has work to do, and is not getting it done.
import { metricsOf, SYNC, total } from '../../../dataplane/kube-proxy/discover/metrics.ts';
import { pendingChanges } from '../../../dataplane/kube-proxy/discover/progress.ts';
import { answers, hangs } from '../../../dataplane/kube-proxy/discover/signs.ts';
import { MAX_SYNC_ALLOWANCE_MS, proxyTimings } from '../../../dataplane/kube-proxy/discover/timing.ts';
import { DIFF_STEP } from '../../remedies.ts';
import type { NodeContext, Observation } from '../../types.ts';
import { backlogsOf, unhealthyAnswer } from './backlog.ts';
import { harmOf, podText, secondsText, unstickSteps, wrongRules } from './effects.ts';

/** The first syncs write everything, and say little about the rest. */
const MIN_SYNCS_FOR_AVERAGE = 10;

function hung(context: NodeContext, cause: string, summary: string, evidence: string[]): Observation {
  return { code: 'proxy-hung', ...harmOf(context), cause, summary, evidence, next: unstickSteps(context) };
}

export function unresponsive(context: NodeContext): Observation | undefined {
  const { state, previous } = context;
  if (answers(state) || !hangs(state)) return undefined;
  const summary = 'kube-proxy is frozen: it accepts connections, but answers none';
  const silent = state.healthz.filter(({ result }) => result === 'hung');
  const evidence = [
    ...(state.gaps.metrics?.reasonCode === 'port-hung' ? ['the metrics port gave no answer'] : []),
    ...silent.map(({ port, path }) => `port ${port} gave no answer to ${path}`),
    ...podText(context),
  ];
  return { ...hung(context, 'frozen', summary, evidence), settled: previous && hangs(previous) };
}

function timingEvidence({ state, profile }: NodeContext): string[] {
  const { syncSeconds, programmingLatencySeconds: latency } = proxyTimings(state);
  return [
    ...(syncSeconds === undefined ? [] : [`a sync takes ${secondsText(syncSeconds * 1000)} on average`]),
    ...(latency === undefined ? [] : [`a change reaches the rules after ${secondsText(latency * 1000)} on average`]),
    `minSyncPeriod is ${secondsText(profile.config.minSyncPeriodMs)}`,
  ];
}

function lagging(context: NodeContext, cause: string, summary: string, evidence: string[]): Observation {
  return {
    code: 'proxy-lagging',
    ...harmOf(context),
    cause,
    summary,
    evidence: [...evidence, ...timingEvidence(context)],
    next: [{ ...DIFF_STEP, why: 'See whether it has caught up' }],
  };
}

export function behind(context: NodeContext): Observation | undefined {
  const { state, profile, lagBudgetMs } = context;
  const backlogs = backlogsOf(context);
  const backlog = backlogs.find(({ waited }) => waited) ?? backlogs[0];
  const complaint = unhealthyAnswer(context);
  const pending = pendingChanges(metricsOf(state)).map(({ line }) => line);
  const evidence = [...(backlog?.evidence ?? []), ...pending, ...(complaint ? [complaint] : [])];
  const isWrong = wrongRules(context).length > 0;
  const syncMs = (proxyTimings(state).syncSeconds ?? 0) * 1000;
  // While a sync runs its timestamps do not move, so a slow loop cannot be told from a hung one.
  const showsSlowness = syncMs > MAX_SYNC_ALLOWANCE_MS / 2 && (complaint || (backlog && isWrong));
  const isHabit =
    syncMs > 4 * MAX_SYNC_ALLOWANCE_MS &&
    total(metricsOf(state), `${SYNC}_duration_seconds_count`) >= MIN_SYNCS_FOR_AVERAGE;
  if (showsSlowness || isHabit) {
    return lagging(context, 'slow syncs', 'kube-proxy syncs so slowly that the rules trail the API', evidence);
  }
  const stalled = 'kube-proxy has queued changes, but its sync loop does not finish';
  if (complaint) return hung(context, 'sync loop', stalled, evidence);
  if (!backlog) return undefined;
  // After an idle spell a change is picked up at once, but the last sync is old until this one ends.
  if (!isWrong && !backlog.waited) return undefined;
  const isOverdue = backlog.backlogMs > lagBudgetMs && (isWrong || pending.length > 0);
  const isFarBehind = backlog.backlogMs > Math.max(lagBudgetMs, 2 * profile.config.syncPeriodMs);
  if (isOverdue || isFarBehind || (backlog.waited && isWrong)) {
    return { ...hung(context, 'sync loop', stalled, evidence), settled: backlog.lasted && !isWrong };
  }
  if (!isWrong) return undefined;
  return lagging(context, 'queued', 'kube-proxy has queued changes that it has not written yet', evidence);
}
