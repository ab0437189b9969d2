// Finding the Pods of a Service without looking at every Pod.
import { canonicalIp } from '../../../base/net/address.ts';
import { groupBy, memoize, pushTo } from '../../../base/util.ts';
import type { Condition, Labels, ObjectReference, Pod, Service, ServicePort } from '../../../model/objects.ts';
import { matchesLabels } from '../../../model/selector.ts';
import type { ClusterView } from '../../../model/view.ts';

const byNamespace = memoize((pods: Pod[]) => groupBy(pods, (pod) => pod.metadata.namespace));
const byName = memoize((pods: Pod[]) => new Map(pods.map((pod) => [pod.metadata.name, pod])));
/** Filled one label key at a time, since selectors use few of the keys that Pods carry. */
const byLabel = memoize((_pods: Pod[]) => new Map<string, Map<string | undefined, Pod[]>>());
const keyIndex = memoize((pods: Pod[]) => {
  const index = new Map<string, Pod[]>();
  for (const pod of pods) for (const key in pod.metadata.labels) pushTo(index, key, pod);
  return index;
});

const NO_PODS: Pod[] = [];

export function podsIn(cluster: ClusterView, namespace: string | undefined): Pod[] {
  return byNamespace(cluster.objects.Pod).get(namespace) ?? NO_PODS;
}

/**
 * Whether a Pod that is not in the evidence does not exist. Files saved by hand may hold the Pods of one namespace
 * alone, often kube-proxy's.
 */
export function podsWereRead(cluster: ClusterView, namespace: string | undefined): boolean {
  if (cluster.gaps.Pod) return false;
  const listed = cluster.only?.namespaces ?? cluster.only?.services?.map((key) => key.split('/')[0]);
  if (listed && !listed.includes(namespace)) return false;
  const namespaces = byNamespace(cluster.objects.Pod);
  return cluster.time !== undefined || namespaces.size > 1 || namespaces.has(namespace);
}

/** The Pods that carry a label key, by its value. */
export function podsByValue(pods: Pod[], key: string): Map<string | undefined, Pod[]> {
  const known = byLabel(pods);
  const values = known.get(key) ?? groupBy(keyIndex(pods).get(key) ?? [], (pod) => pod.metadata.labels?.[key]);
  known.set(key, values);
  return values;
}

export function podsMatching(pods: Pod[], selector: Labels): Pod[] {
  const fewest = Object.entries(selector)
    .map(([key, value]) => podsByValue(pods, key).get(value) ?? NO_PODS)
    .reduce((least, group) => (group.length < least.length ? group : least), pods);
  return fewest.filter((pod) => matchesLabels(selector, pod.metadata.labels));
}

export function selectorOf({ spec }: Service): Labels | undefined {
  return spec.selector && Object.keys(spec.selector).length > 0 ? spec.selector : undefined;
}

export function formatSelector(selector: Labels): string {
  return Object.entries(selector)
    .map(([key, value]) => `${key}=${value}`)
    .sort()
    .join(',');
}

export function podOf(
  cluster: ClusterView,
  reference: ObjectReference | undefined,
  namespace?: string,
): Pod | undefined {
  if (reference?.kind !== 'Pod') return undefined;
  return byName(podsIn(cluster, reference.namespace ?? namespace)).get(reference.name ?? '');
}

export function conditionOf(pod: Pod, type: string): Condition | undefined {
  return pod.status?.conditions?.find((condition) => condition.type === type);
}

export function isReady(pod: Pod): boolean {
  return conditionOf(pod, 'Ready')?.status === 'True';
}

export function hasFinished(pod: Pod): boolean {
  return pod.status?.phase === 'Succeeded' || pod.status?.phase === 'Failed';
}

/** It runs or is meant to. */
export function isActive(pod: Pod): boolean {
  return !hasFinished(pod) && pod.metadata.deletionTimestamp === undefined;
}

export function addressesOf({ status }: Pod): string[] {
  const texts = status?.podIPs?.length ? status.podIPs.map(({ ip }) => ip) : [status?.podIP];
  return texts.flatMap((text) => canonicalIp(text ?? '') ?? []);
}

const byAddress = memoize((pods: Pod[]) => {
  const holders = new Map<string, Pod>();
  for (const pod of pods) if (!hasFinished(pod)) for (const ip of addressesOf(pod)) holders.set(ip, pod);
  return holders;
});

export function podWithAddress(cluster: ClusterView, ip: string): Pod | undefined {
  return byAddress(cluster.objects.Pod).get(ip);
}

/** Init containers count only when they are sidecars. */
export function declaredPorts({ spec }: Pod): NonNullable<Pod['spec']['containers'][number]['ports']> {
  const sidecars = (spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === 'Always');
  return [...spec.containers, ...sidecars].flatMap(({ ports }) => ports ?? []);
}

export function resolvesPort(pod: Pod, { targetPort, protocol = 'TCP' }: ServicePort): boolean {
  if (typeof targetPort !== 'string') return true;
  return declaredPorts(pod).some((port) => port.name === targetPort && (port.protocol ?? 'TCP') === protocol);
}
