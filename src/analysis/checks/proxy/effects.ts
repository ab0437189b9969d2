// What the other checks saw that a faulty kube-proxy would explain.

import { sortedUnique } from '../../../base/util.ts';
import { METRICS_PORT } from '../../../dataplane/kube-proxy/config/config.ts';
import { portOfBindAddress } from '../../../dataplane/kube-proxy/discover/ports.ts';
import { objectKey } from '../../../model/objects.ts';
import { STALE_RULE_CODES } from '../../catalogue/proxy.ts';
import { DIFF_STEP, restartSteps } from '../../remedies.ts';
import type { NodeContext, Observation, Remedy, Severity } from '../../types.ts';

export function wrongRules({ seen }: NodeContext): Observation[] {
  return seen.filter(({ code, severity }) => severity !== 'info' && STALE_RULE_CODES.includes(code));
}

/** A kube-proxy that does not work is a warning until the rules have fallen behind. */
export function harmOf(context: NodeContext): { severity: Severity; services: string[] } {
  const effects = wrongRules(context);
  return {
    severity: effects.some(({ severity }) => severity === 'error') ? 'error' : 'warning',
    services: sortedUnique(effects.flatMap(({ services }) => services)),
  };
}

export function secondsText(ms: number): string {
  return ms < 120_000 ? `${Number((ms / 1000).toFixed(1))} s` : `${Math.round(ms / 60_000)} minutes`;
}

export function logSteps({ profile: { pod } }: NodeContext, ...flags: string[]): Remedy[] {
  if (!pod) return [];
  const args = ['-n', pod.metadata.namespace ?? '', 'logs', pod.metadata.name, '--tail=100', ...flags];
  return [{ why: "Read kube-proxy's log", changes: false, run: 'kubectl', args }];
}

const CAPTURE_STEP: Remedy = {
  why: 'Keep the evidence, which a restart destroys',
  changes: false,
  run: 'plugin',
  args: ['capture', 'proxy-evidence.tar.gz'],
  nodes: 'each',
};

/** Where it is not known how to restart kube-proxy, the user is told to, and shown what that would repair. */
export function unstickSteps(context: NodeContext): Remedy[] {
  const restart = restartSteps(context);
  const byHand = { ...DIFF_STEP, why: 'See which rules are behind, then restart kube-proxy on the node' };
  return [CAPTURE_STEP, ...(restart.length > 0 ? restart : [byHand])];
}

/** Opens whatever holds kube-proxy's settings, when that is in the API. */
export function editSteps({ profile: { pod, configMap } }: NodeContext, why: string, where?: 'pod'): Remedy[] {
  const owner = pod?.metadata.ownerReferences?.find(({ kind }) => kind === 'DaemonSet');
  const object = configMap && !where ? ['configmap', configMap.metadata.name] : owner && ['daemonset', owner.name];
  if (!pod || !object) return [];
  return [{ why, changes: true, run: 'kubectl', args: ['-n', pod.metadata.namespace ?? '', 'edit', ...object] }];
}

/** For a setting: change it, then restart. Where neither can be named, show what is in force. */
export function reconfigureSteps(context: NodeContext, why: string): Remedy[] {
  const edit = editSteps(context, why);
  if (edit.length > 0) return [...edit, ...restartSteps(context, "Then restart this node's kube-proxy")];
  const port = portOfBindAddress(context.profile.config.metricsBindAddress, METRICS_PORT);
  const args = ['curl', '-s', `http://127.0.0.1:${port}/configz`];
  return [
    { why: `${why} where kube-proxy is started; this shows what is in force`, changes: false, run: 'node', args },
  ];
}

export function podText(context: NodeContext): string[] {
  const { pod } = context.profile;
  return pod ? [`Pod ${objectKey(pod)} is ${pod.status?.phase ?? 'in an unknown phase'}`] : [];
}
