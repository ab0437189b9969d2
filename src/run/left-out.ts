// The nodes that a run says nothing of, although the cluster has or had them.

import { counted, listed } from '../base/util.ts';
import { isVirtualNode } from '../model/nodes.ts';
import type { Run } from './open.ts';

/** A node that was deleted during the run serves nobody. One that was asked for, or is the last, still gets an answer. */
export async function departedNodes({ source, options, cluster, nodes }: Run): Promise<string[]> {
  if (options.nodes || options.client) return [];
  const { changes } = await source.cluster();
  const latest = new Map(changes.filter(({ kind }) => kind === 'Node').map(({ key, object }) => [key, object]));
  const departed = nodes.filter((node) => cluster.nodes.has(node) && latest.has(node) && !latest.get(node));
  return departed.length < nodes.length ? departed : [];
}

export function leftOutNotes({ options, cluster }: Run, departed: string[]): string[] {
  const virtual =
    (options.nodes ?? options.client ?? options.nodeSelector) ? [] : cluster.objects.Node.filter(isVirtualNode);
  return [
    ...(virtual.length > 0 ? [`Left out, with no host to read: ${counted(virtual.length, 'virtual node')}.`] : []),
    ...(departed.length > 0 ? [`Left out, since deleted during the run: ${listed(departed)}.`] : []),
  ];
}
