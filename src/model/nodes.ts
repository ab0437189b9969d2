import type { Node } from './objects.ts';

/** It stands for a provider's service: there is no host to read, and a pod bound to it may be billed. */
export function isVirtualNode({ metadata: { labels = {} } }: Node): boolean {
  return labels['eks.amazonaws.com/compute-type'] === 'fargate' || labels.type === 'virtual-kubelet';
}
