// Next steps that the findings about rules share with those about kube-proxy.

import { distributionAt } from '../dataplane/kube-proxy/discover/declared.ts';
import { proxyContainerStatus } from '../dataplane/kube-proxy/discover/pod.ts';
import type { ExpectationContext } from '../dataplane/kube-proxy/expect/types.ts';
import type { Remedy } from './types.ts';

export const DIFF_STEP: Remedy = {
  why: 'See which rules differ',
  changes: false,
  run: 'plugin',
  args: ['diff'],
  nodes: 'each',
};

/** Empty when it is not known how this node's kube-proxy is run, or when nobody can log in to do it. */
export function restartSteps(
  { profile: { pod }, cluster, state }: ExpectationContext,
  why = "Restart this node's kube-proxy",
): Remedy[] {
  const daemonSet = pod?.metadata.ownerReferences?.find(({ kind }) => kind === 'DaemonSet');
  if (pod && daemonSet) {
    const inNamespace = ['-n', pod.metadata.namespace ?? ''];
    const forSeveralNodes = {
      why: why.replace("this node's kube-proxy", 'kube-proxy'),
      args: [...inNamespace, 'rollout', 'restart', `daemonset/${daemonSet.name}`],
    };
    const args = [...inNamespace, 'delete', 'pod', pod.metadata.name];
    return [{ why, changes: true, run: 'kubectl', args, forSeveralNodes }];
  }
  const { crictl = ['crictl'], unit, locked } = distributionAt(cluster, state.node);
  if (locked) return [];
  // Deleting a static pod's mirror restarts nothing.
  const containerId = (pod && proxyContainerStatus(pod))?.containerID?.replace(/^\w+:\/\//, '');
  if (containerId) return [{ why, changes: true, run: 'node', args: [...crictl, 'stop', containerId] }];
  return unit ? [{ why, changes: true, run: 'node', args: ['systemctl', 'restart', unit] }] : [];
}
