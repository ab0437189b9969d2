// Next steps that the findings about rules share with those about kube-proxy.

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

const K3S_UNITS = { server: 'k3s', agent: 'k3s-agent' };

/** Empty when it is not known how this node's kube-proxy is run. */
export function restartSteps(
  { profile: { pod }, cluster, state }: ExpectationContext,
  why = "Restart this node's kube-proxy",
): Remedy[] {
  if (pod?.metadata.ownerReferences?.some(({ kind }) => kind === 'DaemonSet')) {
    const args = ['-n', pod.metadata.namespace ?? '', 'delete', 'pod', pod.metadata.name];
    return [{ why, changes: true, run: 'kubectl', args }];
  }
  // Deleting a static pod's mirror restarts nothing.
  const containerId = (pod && proxyContainerStatus(pod))?.containerID?.replace(/^\w+:\/\//, '');
  if (containerId) return [{ why, changes: true, run: 'node', args: ['crictl', 'stop', containerId] }];
  const nodeArgs = cluster.nodes.get(state.node)?.metadata.annotations?.['k3s.io/node-args'];
  if (pod || nodeArgs === undefined) return [];
  const unit = K3S_UNITS[nodeArgs.startsWith('["server"') ? 'server' : 'agent'];
  return [{ why, changes: true, run: 'node', args: ['systemctl', 'restart', unit] }];
}
