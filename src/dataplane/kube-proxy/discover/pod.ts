import { split } from 'shlex';
import { compareText } from '../../../base/util.ts';
import type { Container, ContainerStatus, Pod } from '../../../model/objects.ts';
import type { ClusterView } from '../../../model/view.ts';

/** Discovery needs the objects alone. */
export type WithObjects = Pick<ClusterView, 'objects' | 'index'>;

const NAME_LABELS = ['k8s-app', 'component', 'app', 'app.kubernetes.io/name'];
const PROGRAM = /(^|\/)kube-proxy$/;

/**
 * A label is enough in kube-system. Elsewhere an unrelated Pod may use the label or the container name, so the Pod
 * must also be on the host network, and have both that container name and a matching label or Pod name.
 */
export function isProxyPod({ metadata, spec }: Pod): boolean {
  const labelled = NAME_LABELS.some((label) => metadata.labels?.[label] === 'kube-proxy');
  const named = spec?.containers?.some((container) => container.name === 'kube-proxy') ?? false;
  if (metadata.namespace === 'kube-system' && labelled) return true;
  return spec?.hostNetwork === true && named && (labelled || metadata.name.includes('kube-proxy'));
}

/** Within kube-proxy's Pod, tells its own container from a sidecar. `command` is the raw, unchecked field. */
export function isProxyContainer({ name, image = '' }: Container, command: unknown): boolean {
  if (name === 'kube-proxy' || /(^|\/)kube-proxy(-\w+)?([:@]|$)/.test(image)) return true;
  return Array.isArray(command) && command.some((word) => /(^|[\s/])kube-proxy(\s|$)/.test(String(word)));
}

export function proxyContainer(pod: Pod): Container | undefined {
  const { containers } = pod.spec;
  return (
    containers.find(({ name }) => name === 'kube-proxy') ??
    containers.find((container) => isProxyContainer(container, container.command)) ??
    containers[0]
  );
}

export function proxyContainerStatus(pod: Pod): ContainerStatus | undefined {
  const name = proxyContainer(pod)?.name;
  return pod.status?.containerStatuses?.find((status) => status.name === name);
}

const isRunning = (pod: Pod): boolean => proxyContainerStatus(pod)?.state?.running !== undefined;
const isTerminating = ({ metadata }: Pod): boolean => metadata.deletionTimestamp !== undefined;

/** While one pod replaces another: the one that runs, else the newer. */
export function findProxyPod({ index }: WithObjects, nodeName: string): Pod | undefined {
  const created = ({ metadata }: Pod): string => metadata.creationTimestamp ?? '';
  return index.pods
    .onNode(nodeName)
    .filter(isProxyPod)
    .sort(
      (left, right) =>
        Number(isRunning(right)) - Number(isRunning(left)) ||
        Number(isTerminating(left)) - Number(isTerminating(right)) ||
        compareText(created(right), created(left)),
    )[0];
}

export function hasProxyPods({ objects }: WithObjects): boolean {
  return objects.Pod.some(isProxyPod);
}

function shellWords(script: string): string[] {
  try {
    return split(script.replaceAll('\\\n', ' '));
  } catch {
    return script.split(/\s+/);
  }
}

/** kube-proxy's own arguments, past any wrapper such as `sh -c` or `/go-runner`. */
export function proxyArguments(pod: Pod): string[] {
  const container = proxyContainer(pod);
  const words = [...(container?.command ?? []), ...(container?.args ?? [])].flatMap((word) =>
    /(^|[\s/])kube-proxy\s/.test(word) ? shellWords(word) : [word],
  );
  const program = words.findLastIndex(
    (word, index) => !word.startsWith('-') && PROGRAM.test(word) && words[index + 1]?.startsWith('-'),
  );
  return words.slice(program + 1);
}

/** The file on the node that takes the log in place of the container's output, as on GCE. */
export function logFileOf(pod: Pod): string | undefined {
  const container = proxyContainer(pod);
  return /(?<!2)>>? ?(\/var\/log\/[\w./-]+)/.exec(
    [...(container?.command ?? []), ...(container?.args ?? [])].join(' '),
  )?.[1];
}
