// Is there a kube-proxy on this node at all?

import { counted, shortened } from '../../../base/util.ts';
import { distributionAt } from '../../../dataplane/kube-proxy/discover/declared.ts';
import { exitLogEntry, parseLog, quoted } from '../../../dataplane/kube-proxy/discover/log.ts';
import { hasProxyPods, proxyContainerStatus } from '../../../dataplane/kube-proxy/discover/pod.ts';
import { answers, rulesWereRead } from '../../../dataplane/kube-proxy/discover/signs.ts';
import { isVirtualNode } from '../../../model/nodes.ts';
import { type ContainerState, objectKey, type Pod } from '../../../model/objects.ts';
import type { ExplainerContext, Observation, Remedy } from '../../types.ts';
import { editSteps, harmOf, logSteps, wrongRules } from './effects.ts';
import { errorOfLastRun, syncsFail } from './failing.ts';
import type { SyncHealth } from './sync-health.ts';
import { apiReadsFail } from './watch.ts';

/** kubelet resets its back-off after a container has run this long. */
const STABLE_AFTER_MS = 600_000;
const CRASH_LOOP_RESTARTS = 3;
const STARTING = ['ContainerCreating', 'PodInitializing'];
const START_ALLOWANCE_MS = 120_000;

const describeStep = ({ metadata }: Pod): Remedy => ({
  why: "See the pod's events",
  changes: false,
  run: 'kubectl',
  args: ['-n', metadata.namespace ?? '', 'describe', 'pod', metadata.name],
});

function isRestarting({ cluster }: ExplainerContext, state: ContainerState | undefined, restarts: number): boolean {
  if (state?.waiting) return state.waiting.reason === 'CrashLoopBackOff' || restarts > 0;
  if (state?.terminated) return state.terminated.exitCode !== 0;
  const runningMs = (cluster.time ?? Number.NaN) - Date.parse(state?.running?.startedAt ?? '');
  return restarts >= CRASH_LOOP_RESTARTS && runningMs < STABLE_AFTER_MS;
}

export function crashLooping(health: SyncHealth): Observation | undefined {
  const { context } = health;
  const { state, profile } = context;
  const status = profile.pod && proxyContainerStatus(profile.pod);
  if (!profile.pod || profile.pod.metadata.deletionTimestamp || !status) return undefined;
  const restarts = status.restartCount ?? 0;
  if (!isRestarting(context, status.state, restarts) || errorOfLastRun(health)) return undefined;
  const isRunning = status.state?.running !== undefined;
  const ended = status.state?.terminated ?? status.lastState?.terminated;
  // Every reboot adds a restart, and leaves this reason or a clean exit.
  if (isRunning && (!ended || ended.reason === 'Unknown' || ended.exitCode === 0)) return undefined;
  const lastError = exitLogEntry(isRunning || !state.proxyLog ? parseLog(state.previousProxyLog ?? '') : health.log);
  const how = ended?.reason === 'OOMKilled' ? 'running out of memory' : 'crashing';
  const harm = harmOf(context);
  return {
    code: 'proxy-crash-looping',
    ...harm,
    severity: hasNoRules(context) ? 'error' : harm.severity,
    cause: how,
    summary: `kube-proxy keeps ${how}, so ${hasNoRules(context) ? 'no Service has rules' : 'the rules do not follow changes'}`,
    evidence: [
      `Pod ${objectKey(profile.pod)}: ${status.state?.waiting?.reason ?? (isRunning ? 'Running' : 'Terminated')}, ${counted(restarts, 'restart')}`,
      ...(ended ? [`last exit: code ${ended.exitCode ?? 'unknown'}, ${ended.reason ?? 'no reason given'}`] : []),
      ...(ended?.message ? [shortened(ended.message, 400)] : []),
      ...(lastError ? quoted(lastError) : []),
    ],
    next: [
      ...(ended?.reason === 'OOMKilled' ? editSteps(context, "Raise kube-proxy's memory limit", 'pod') : []),
      ...logSteps(context, ...(isRunning ? ['--previous'] : [])),
      describeStep(profile.pod),
    ],
    settled: restarts > 0,
  };
}

/** The node was read, and holds none of kube-proxy's rules. */
function hasNoRules({ state, profile }: ExplainerContext): boolean {
  return rulesWereRead(state) && !profile.hasRules;
}

function podCannotStart(context: ExplainerContext, pod: Pod): Observation | undefined {
  const state = proxyContainerStatus(pod)?.state;
  if (state?.running || !['Pending', 'Failed', 'Succeeded'].includes(pod.status?.phase ?? '')) return undefined;
  const reason = state?.waiting?.reason ?? pod.status?.reason ?? pod.status?.phase ?? '';
  const ageMs = (context.cluster.time ?? Number.NaN) - Date.parse(pod.metadata.creationTimestamp ?? '');
  const isStarting = [...STARTING, 'Pending'].includes(reason) && !(ageMs > START_ALLOWANCE_MS);
  if (isStarting && wrongRules(context).length === 0) return undefined;
  const harm = harmOf(context);
  const message = state?.waiting?.message ?? pod.status?.message;
  return {
    code: 'proxy-absent',
    ...harm,
    severity: hasNoRules(context) ? 'error' : harm.severity,
    cause: 'pod not running',
    summary: `kube-proxy's pod is not running (${reason})`,
    evidence: [`Pod ${objectKey(pod)}: ${reason}${message ? `: ${message}` : ''}`],
    next: [
      ...(/Image/.test(reason) ? editSteps(context, 'Name an image that the node can pull', 'pod') : []),
      describeStep(pod),
    ],
  };
}

function inspectionSteps({ cluster, state }: ExplainerContext, lacksPod: boolean): Remedy[] {
  const { namespace = 'kube-system', unit, locked } = distributionAt(cluster, state.node);
  if (lacksPod) {
    const args = ['get', 'daemonsets,pods', '-n', namespace, '-o', 'wide'];
    return [{ why: "Compare the DaemonSet's node selector with this node", changes: false, run: 'kubectl', args }];
  }
  if (locked) {
    return [
      {
        why: "See the node's conditions, then replace the node",
        changes: false,
        run: 'kubectl',
        args: ['describe', 'node', state.node],
      },
    ];
  }
  if (unit)
    return [{ why: 'See whether its service runs', changes: false, run: 'node', args: ['systemctl', 'status', unit] }];
  return [
    { why: 'Look for the process, or for k3s', changes: false, run: 'node', args: ['pgrep', '-a', 'kube-proxy|k3s'] },
  ];
}

export function absent(health: SyncHealth): Observation | undefined {
  const { context } = health;
  const { cluster, state, profile } = context;
  const node = cluster.nodes.get(state.node);
  if (answers(state) || (node && isVirtualNode(node))) return undefined;
  if (profile.pod) return podCannotStart(context, profile.pod);
  const refuses = state.gaps.metrics?.reasonCode === 'port-refused';
  // Files saved by hand may hold some of the pods only.
  const podsAreListed = state.origin !== 'by-hand' || wrongRules(context).length > 0 || hasNoRules(context);
  const lacksPod = hasProxyPods(cluster) && podsAreListed && distributionAt(cluster, state.node).runsAs !== 'process';
  const healthRefuses = state.healthz.some(({ result }) => result === 'refused');
  const isShown = lacksPod || (refuses && healthRefuses);
  // A kube-proxy that cannot write rules, or cannot reach the API, also leaves the node without rules.
  if (!isShown && (!hasNoRules(context) || syncsFail(health) || apiReadsFail(health))) return undefined;
  const harm = harmOf(context);
  return {
    code: 'proxy-absent',
    ...harm,
    severity: hasNoRules(context) ? 'error' : harm.severity,
    cause: hasNoRules(context) ? 'no rules' : 'rules remain',
    summary: hasNoRules(context)
      ? 'There is no sign of kube-proxy or of a replacement, so no Service has rules'
      : 'kube-proxy is not running, so the rules do not follow changes',
    evidence: [
      ...(hasNoRules(context) ? ["iptables, IPVS and nftables hold none of kube-proxy's rules"] : []),
      ...(lacksPod ? ['other nodes have a kube-proxy pod, and this one has none'] : []),
      ...(profile.carrier
        ? [`${profile.carrier.name} is not seen to replace kube-proxy: ${profile.carrier.evidence}`]
        : []),
      ...(refuses ? ["kube-proxy's metrics port refuses connections"] : []),
      ...(healthRefuses ? ["kube-proxy's health port refuses connections"] : []),
    ],
    next: inspectionSteps(context, lacksPod),
  };
}
