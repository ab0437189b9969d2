// The Pod that `--client` stands for.
import { DoctorError } from '../base/errors.ts';
import { didYouMean, nearest } from '../base/suggest.ts';
import { compareText, unique } from '../base/util.ts';
import { type ClientName, parseClientName } from '../model/client.ts';
import { objectKey, type Pod, type WorkloadKind } from '../model/objects.ts';
import { isActive, isReady, podAddressesOf } from '../model/pods.ts';
import type { ClusterView } from '../model/view.ts';

export interface ClientPod {
  pod: Pod;
  node: string;
  /** Set when a workload was named: all of its Pods that run, this one first. */
  among?: Pod[];
}

const nameOf = (key: string): string => key.slice(key.indexOf('/') + 1);
const inNamespace = (namespace: string | undefined): string => (namespace ? ` in namespace "${namespace}"` : '');

function namedPod(cluster: ClusterView, { name, namespace }: ClientName): ClientPod {
  const pods = cluster.objects.Pod;
  const [pod, another] = pods.filter(
    ({ metadata }) => metadata.name === name && (!namespace || metadata.namespace === namespace),
  );
  if (!pod || another) {
    const message = another
      ? `Several namespaces have a pod "${name}"`
      : `There is no pod "${name}"${inNamespace(namespace)}`;
    const hint = cluster.gaps.Pod?.reason ?? didYouMean(nearest(name, pods.map(objectKey), nameOf));
    throw new DoctorError('unknown-pod', message, hint);
  }
  const node = pod.spec.nodeName;
  if (!node) throw new DoctorError('unknown-pod', `Pod ${objectKey(pod)} is not on a node yet`);
  return { pod, node };
}

/** A Deployment owns its Pods through ReplicaSets, whose names are its own and a hash. */
function ownerNames({ metadata }: Pod, kind: WorkloadKind): string[] {
  return (metadata.ownerReferences ?? []).flatMap((owner) => {
    if (kind === 'Deployment' && owner.kind === 'ReplicaSet') return owner.name.replace(/-[^-]+$/, '');
    return owner.kind === kind ? owner.name : [];
  });
}

/** By their owner, which old roles and captures show too. The selector is for Pods whose owner was not saved. */
function podsOfWorkload(cluster: ClusterView, kind: WorkloadKind, { name, namespace }: ClientName): Pod[] {
  const candidates = namespace ? cluster.index.pods.inNamespace(namespace).all : cluster.objects.Pod;
  const owned = candidates.filter((pod) => ownerNames(pod, kind).includes(name));
  if (owned.length > 0) return owned;
  return cluster.objects[kind].flatMap(({ metadata, spec }) =>
    metadata.name === name && (!namespace || metadata.namespace === namespace) && spec?.selector
      ? cluster.index.pods.inNamespace(metadata.namespace).selectedBy(spec.selector)
      : [],
  );
}

/** One that is not ready comes first: it may be so because it cannot reach the TARGET. */
function workloadPod(cluster: ClusterView, kind: WorkloadKind, client: ClientName): ClientPod {
  const { name, namespace } = client;
  const among = podsOfWorkload(cluster, kind, client)
    .filter((pod) => isActive(pod) && pod.spec.nodeName && podAddressesOf(pod).length > 0)
    .sort(
      (left, right) => Number(isReady(left)) - Number(isReady(right)) || compareText(objectKey(left), objectKey(right)),
    );
  const [pod] = among;
  if (!pod) {
    const known = unique(cluster.objects.Pod.flatMap((each) => ownerNames(each, kind))).filter((each) => each !== name);
    const hint = cluster.gaps.Pod?.reason ?? didYouMean(nearest(name, known));
    throw new DoctorError(
      'unknown-pod',
      `No running pod belongs to a ${kind} "${name}"${inNamespace(namespace)}`,
      hint,
    );
  }
  if (among.some(({ metadata }) => metadata.namespace !== pod.metadata.namespace)) {
    throw new DoctorError('unknown-pod', `Several namespaces have a ${kind} "${name}"`, 'Add -n NAMESPACE.');
  }
  return { pod, node: pod.spec.nodeName as string, among };
}

export function findClient(cluster: ClusterView, text: string, namespace: string | undefined): ClientPod {
  const parsed = parseClientName(text);
  if (text.split('/').includes('') || parsed.namespace?.includes('/')) {
    throw new DoctorError('usage', `--client "${text}" names no pod`, 'Write pod/NAME, NAMESPACE/NAME or deploy/NAME.');
  }
  const client = { ...parsed, namespace: parsed.namespace ?? namespace };
  if (client.kind === 'Pod') return namedPod(cluster, client);
  // A namespace may be called `deploy`.
  const namesake = cluster.index.pods.get(text);
  return namesake?.spec.nodeName
    ? { pod: namesake, node: namesake.spec.nodeName }
    : workloadPod(cluster, client.kind, client);
}
