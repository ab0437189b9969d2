// What the other checks saw that a faulty kube-proxy would explain.

import { sortedUnique } from '../../../base/util.ts';
import { distributionAt } from '../../../dataplane/kube-proxy/discover/declared.ts';
import { logFileOf, proxyContainer } from '../../../dataplane/kube-proxy/discover/pod.ts';
import { proxyPorts } from '../../../dataplane/kube-proxy/discover/ports.ts';
import { objectKey } from '../../../model/objects.ts';
import { STALE_RULE_CODES } from '../../catalogue/proxy.ts';
import { DIFF_STEP, restartSteps } from '../../remedies.ts';
import type { ExplainerContext, NodeContext, Observation, Remedy, Severity } from '../../types.ts';

export function wrongRules({ observed }: ExplainerContext): Observation[] {
  return observed.filter(({ code, severity }) => severity !== 'info' && STALE_RULE_CODES.includes(code));
}

/** A kube-proxy that does not work is a warning until the rules have fallen behind. */
export function harmOf(context: ExplainerContext): { severity: Severity; services: string[] } {
  const effects = wrongRules(context);
  return {
    severity: effects.some(({ severity }) => severity === 'error') ? 'error' : 'warning',
    services: sortedUnique(effects.flatMap(({ services }) => services)),
  };
}

export function secondsText(ms: number): string {
  return ms < 120_000 ? `${Number((ms / 1000).toFixed(1))} s` : `${Math.round(ms / 60_000)} minutes`;
}

export function logSteps({ profile: { pod }, cluster, state }: NodeContext, ...flags: string[]): Remedy[] {
  const step = (run: Remedy['run'], ...args: string[]): Remedy[] => [
    { why: "Read kube-proxy's log", changes: false, run, args },
  ];
  const file = pod && logFileOf(pod);
  if (file) return step('node', 'tail', '-n', '100', file);
  if (pod) {
    const container = pod.spec.containers.length > 1 ? ['-c', proxyContainer(pod)?.name ?? ''] : [];
    return step(
      'kubectl',
      '-n',
      pod.metadata.namespace ?? '',
      'logs',
      pod.metadata.name,
      ...container,
      '--tail=100',
      ...flags,
    );
  }
  const { unit, locked } = distributionAt(cluster, state.node);
  return unit && !locked ? step('node', 'journalctl', '-u', unit, '-n', '500', '--no-pager') : [];
}

const CAPTURE_STEP: Remedy = {
  why: 'Save the evidence first, because a restart destroys it',
  changes: false,
  run: 'plugin',
  args: ['capture', 'proxy-evidence.tar.gz'],
  nodes: 'each',
};

/**
 * If the command that restarts kube-proxy is not known, tell the user to restart it, and show what that would repair.
 */
export function captureAndRestartSteps(context: NodeContext): Remedy[] {
  const restart = restartSteps(context);
  const action = distributionAt(context.cluster, context.state.node).locked
    ? 'replace the node'
    : 'restart kube-proxy on the node';
  const byHand = { ...DIFF_STEP, why: `See which rules are out of date, then ${action}` };
  return [CAPTURE_STEP, ...(restart.length > 0 ? restart : [byHand])];
}

/** Opens whatever holds kube-proxy's settings, when that is in the API and an edit of it would last. */
export function editSteps(
  { profile: { pod, configMap }, cluster, state }: NodeContext,
  why: string,
  where?: 'pod',
): Remedy[] {
  const { settings, settingsObject } = distributionAt(cluster, state.node);
  if (settingsObject)
    return [{ why: `${why}, ${settings}`, changes: true, run: 'kubectl', args: ['edit', ...settingsObject] }];
  const owner = pod?.metadata.ownerReferences?.find(({ kind }) => kind === 'DaemonSet');
  const object = configMap && !where ? ['configmap', configMap.metadata.name] : owner && ['daemonset', owner.name];
  if (!pod || !object || settings) return [];
  return [{ why, changes: true, run: 'kubectl', args: ['-n', pod.metadata.namespace ?? '', 'edit', ...object] }];
}

function showSettings({ profile: { pod, configMap }, cluster, state }: NodeContext): Pick<Remedy, 'run' | 'args'> {
  const { metadata } = configMap ?? pod ?? {};
  if (!metadata)
    return { run: 'node', args: ['curl', '-s', `http://127.0.0.1:${proxyPorts(cluster, state.node).metrics}/configz`] };
  return {
    run: 'kubectl',
    args: ['-n', metadata.namespace ?? '', 'get', configMap ? 'configmap' : 'pod', metadata.name, '-o', 'yaml'],
  };
}

/**
 * Steps to change a setting and restart. If no command can change it, say where it is set and show its current value.
 */
export function reconfigureSteps(context: NodeContext, why: string): Remedy[] {
  const { settings, runsAs } = distributionAt(context.cluster, context.state.node);
  const edit = editSteps(context, why);
  const show: Remedy = {
    why: `${why}${settings ? `, ${settings}` : ' where kube-proxy is started'}. See the current settings`,
    changes: false,
    ...showSettings(context),
  };
  // A distribution that generates kube-proxy's pod also recreates it after a change.
  const restarts = settings ? runsAs === 'process' : edit.length > 0;
  return [
    ...(edit.length > 0 ? edit : [show]),
    ...(restarts ? restartSteps(context, "Then restart this node's kube-proxy") : []),
  ];
}

export function podText(context: NodeContext): string[] {
  const { pod } = context.profile;
  return pod ? [`Pod ${objectKey(pod)} is ${pod.status?.phase ?? 'in an unknown phase'}`] : [];
}
