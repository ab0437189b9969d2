// A kube-proxy that hears of no change queues nothing, and so looks healthy by its own account.
import { unique } from '../../../base/util.ts';
import { distributionAt } from '../../../dataplane/kube-proxy/discover/declared.ts';
import { apiErrors, type LogEntry, logOf, quoted, timeOf } from '../../../dataplane/kube-proxy/discover/log.ts';
import { metricsOf, type Sample } from '../../../dataplane/kube-proxy/discover/metrics.ts';
import { clockText, syncProgress } from '../../../dataplane/kube-proxy/discover/progress.ts';
import { servicePortsOf } from '../../../dataplane/kube-proxy/plan/ports.ts';
import type { NodeState } from '../../../model/evidence.ts';
import type { ServiceState } from '../../../model/view.ts';
import { DIFF_STEP, restartSteps } from '../../remedies.ts';
import type { NodeContext, Observation, Remedy } from '../../types.ts';
import { harmOf, logSteps, unstickSteps } from './effects.ts';

/** Between the control plane's clock and the node's. */
const CLOCK_SKEW_MS = 1000;
/** An informer retries at least this often. */
const RETRY_MS = 60_000;
/** Errors for a shorter time than this may be a restart of the API server. */
const OUTAGE_MS = 20_000;

type Refusal = 'unauthorized' | 'forbidden' | 'unreachable';

const REFUSALS: Record<Refusal, string> = {
  unauthorized: "The API server rejects kube-proxy's credentials (Unauthorized)",
  forbidden: 'The API server forbids kube-proxy to watch Services or EndpointSlices',
  unreachable: 'kube-proxy cannot reach the API server',
};

function refusalIn(text: string): Refusal {
  if (/Unauthorized|provide credentials|code="401"/.test(text)) return 'unauthorized';
  return /forbidden|code="403"/.test(text) ? 'forbidden' : 'unreachable';
}

function reads(state: Pick<NodeState, 'metrics'>, codes: RegExp): Sample[] {
  const samples = metricsOf(state).get('rest_client_requests_total') ?? [];
  return samples.filter(({ labels, value }) => value > 0 && labels.method === 'GET' && codes.test(labels.code ?? ''));
}

/** kube-proxy has one API server. Where others run in its process, the counters of requests are theirs too. */
function sharesCounters({ cluster, state }: NodeContext): boolean {
  const hosts = unique((metricsOf(state).get('rest_client_requests_total') ?? []).map(({ labels }) => labels.host));
  const hasOthers = /^(kubelet_running_pods|apiserver_request_total)\b|git_version="[^"]*k3s/m.test(
    state.metrics ?? '',
  );
  return hosts.length > 1 || hasOthers || distributionAt(cluster, state.node).sharesProcess === true;
}

const FAILED = /^(401|403|5\d\d|<error>)$/;
const sum = (samples: Sample[]): number => samples.reduce((total, { value }) => total + value, 0);

/** The newest write that the objects record. Each is a lower bound. */
function changedAt({ service, slices }: ServiceState): number {
  const times = slices.flatMap(({ metadata }) => [
    metadata.creationTimestamp,
    metadata.annotations?.['endpoints.kubernetes.io/last-change-trigger-time'],
    ...(metadata.managedFields ?? []).map(({ time }) => time),
  ]);
  return [service?.metadata.creationTimestamp, ...times].reduce(
    (last, time) => Math.max(last, Date.parse(time ?? '') || 0),
    0,
  );
}

/** Proof that a Service with wrong rules changed after the last change that kube-proxy heard of. */
function unheardChange({ cluster, state }: NodeContext, services: string[]): string | undefined {
  const progress = syncProgress(metricsOf(state));
  if (progress.length === 0) return undefined;
  const heardMs = Math.max(...progress.map(({ queuedMs }) => queuedMs));
  for (const key of services) {
    const service = cluster.services.get(key);
    if (!service || servicePortsOf(service).length === 0 || changedAt(service) <= heardMs + CLOCK_SKEW_MS) continue;
    return `${key} changed at ${clockText(changedAt(service))}; kube-proxy last heard of a change at ${clockText(heardMs)}`;
  }
  return undefined;
}

/** Errors that nothing shows to be over. */
function openErrors({ state }: NodeContext): { last: LogEntry; spanMs: number } | undefined {
  const heardMs = Math.max(0, ...syncProgress(metricsOf(state)).map(({ queuedMs }) => queuedMs));
  const near = state.finished ?? heardMs;
  const errors = apiErrors(logOf(state)).filter(
    (entry) => heardMs === 0 || (timeOf(entry, near) ?? heardMs) >= heardMs,
  );
  const [first, last] = [errors[0], errors.at(-1)];
  if (!first || !last) return undefined;
  const lastMs = timeOf(last, near) ?? near;
  if (state.finished !== undefined && state.finished - lastMs > RETRY_MS) return undefined;
  return { last, spanMs: lastMs - (timeOf(first, near) ?? lastMs) };
}

function repairSteps(context: NodeContext, refusal: Refusal): Remedy[] {
  if (refusal === 'unreachable') return [];
  if (refusal === 'unauthorized') return restartSteps(context, 'Restart kube-proxy, which gives it a new token');
  const args = ['get', 'clusterrolebindings', '-o', 'wide'];
  return [{ why: 'Check that system:node-proxier is still bound to kube-proxy', changes: false, run: 'kubectl', args }];
}

export function cutOffFromApi(context: NodeContext): Observation | undefined {
  const { state, previous } = context;
  const harm = harmOf(context);
  const failed = sharesCounters(context) ? [] : reads(state, FAILED);
  const succeeded = sum(reads(state, /^2/));
  if (previous?.metrics && succeeded > sum(reads(previous, /^2/)) && sum(failed) === sum(reads(previous, FAILED))) {
    return undefined;
  }
  const logged = openErrors(context);
  const unheard = unheardChange(context, harm.services);
  const isRising = Boolean(previous?.metrics) && sum(failed) > sum(reads(previous ?? {}, FAILED));
  // Counters never fall, so by themselves they count only when failures are a large share.
  const isCounted = sum(failed) > 0 && (isRising || unheard !== undefined || sum(failed) >= succeeded / 2);
  const isLasting = logged !== undefined && logged.spanMs >= OUTAGE_MS && state.finished !== undefined;
  if (harm.services.length > 0 || harm.severity === 'error' ? !logged && !isCounted : !isLasting) return undefined;
  const evidence = [...(logged ? quoted(logged.last, 2) : []), ...failed.map(({ line }) => line)];
  const refusal = refusalIn(logged?.last.lines.join(' ') ?? evidence.join(' '));
  return {
    code: 'proxy-api-failing',
    ...harm,
    cause: refusal,
    summary: `${REFUSALS[refusal]}, so the rules do not follow changes`,
    evidence: [...evidence, ...(unheard ? [unheard] : [])],
    next: [...logSteps(context), ...repairSteps(context, refusal), DIFF_STEP],
  };
}

export function deadWatch(context: NodeContext): Observation | undefined {
  const harm = harmOf(context);
  const unheard = unheardChange(context, harm.services);
  if (!unheard) return undefined;
  return {
    code: 'proxy-stuck',
    ...harm,
    cause: 'dead watch',
    summary: 'kube-proxy looks healthy, but no longer hears of changes from the API server',
    evidence: [unheard],
    next: unstickSteps(context),
  };
}
