// Which lists a run needs.
import { DoctorError } from '../../../base/errors.ts';
import { unique } from '../../../base/util.ts';
import { isProxyPod } from '../../../dataplane/kube-proxy/discover/pod.ts';
import type { ClusterRecord } from '../../../model/evidence.ts';
import { type ObjectKind, type Pod, SERVICE_NAME_LABEL } from '../../../model/objects.ts';
import type { LiveOptions } from '../types.ts';
import type { ApiClient } from './client.ts';
import { hasStatus } from './errors.ts';
import { type Listing, listAll } from './feed.ts';

export type Only = ClusterRecord['only'];

export const SYSTEM_NAMESPACE = 'kube-system';

/** Past this many Services, listing their namespaces takes fewer requests. */
const MAX_NAMED_SERVICES = 5;
const UNFINISHED = 'status.phase!=Succeeded,status.phase!=Failed';
const PLAIN_NAME = /^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/;
/** kube-proxy, its replacements and MetalLB, where they run outside kube-system. */
const AGENT_SELECTORS = [
  'k8s-app in (kube-proxy,cilium,calico-node,kube-router)',
  'app in (kube-proxy,ovnkube-node,antrea,kube-ovn-cni,metallb)',
  'app.kubernetes.io/name in (kube-proxy,metallb)',
];

export const RESOURCES: Record<ObjectKind, { root: string; plural: string }> = {
  Service: { root: '/api/v1', plural: 'services' },
  EndpointSlice: { root: '/apis/discovery.k8s.io/v1', plural: 'endpointslices' },
  Node: { root: '/api/v1', plural: 'nodes' },
  Pod: { root: '/api/v1', plural: 'pods' },
  Event: { root: '/api/v1', plural: 'events' },
  ServiceCIDR: { root: '/apis/networking.k8s.io/v1', plural: 'servicecidrs' },
  ConfigMap: { root: '/api/v1', plural: 'configmaps' },
};

export function pathOf(kind: ObjectKind, namespace?: string): string {
  const { root, plural } = RESOURCES[kind];
  return `${root}${namespace ? `/namespaces/${encodeURIComponent(namespace)}` : ''}/${plural}`;
}

function split(key: string): [namespace: string, name: string] {
  return key.split('/') as [string, string];
}

function byName(kind: ObjectKind, key: string): Listing {
  const [namespace, name] = split(key);
  return { path: pathOf(kind, namespace), fieldSelector: `metadata.name=${name}` };
}

const isPlainKey = (key: string): boolean => key.split('/').every((part) => PLAIN_NAME.test(part));

/** Undefined means every namespace. */
export function namespacesOf(only: Only): string[] | undefined {
  return only?.services ? unique(only.services.map((key) => split(key)[0])) : only?.namespaces;
}

/** When a named Service does not exist, the scope widens as far as the role allows, so that near names can be suggested. */
export async function chooseScope(
  api: ApiClient,
  asked: LiveOptions['only'],
  defaultNamespace: string,
  signal: AbortSignal,
): Promise<Only> {
  if (!asked?.services?.length) {
    const invalid = asked?.namespaces?.find((name) => !PLAIN_NAME.test(name));
    if (invalid !== undefined) throw new DoctorError('usage', `"${invalid}" is not a valid namespace name`);
    return asked?.namespaces?.length ? { namespaces: unique(asked.namespaces) } : undefined;
  }
  const services = unique(asked.services.map((name) => (name.includes('/') ? name : `${defaultNamespace}/${name}`)));
  const namespaces = namespacesOf({ services });
  if (services.length > MAX_NAMED_SERVICES) return { namespaces };
  const exists = async (key: string): Promise<boolean> =>
    isPlainKey(key) && (await listAll(api, byName('Service', key), () => true, signal)).items.length > 0;
  try {
    if ((await Promise.all(services.map(exists))).every(Boolean)) return { services };
    await api.text(pathOf('Service'), { query: { limit: 1 }, signal });
    return undefined;
  } catch (error) {
    if (hasStatus(error, 403)) return { namespaces };
    throw error;
  }
}

export function serviceListings(kind: 'Service' | 'EndpointSlice', only: Only): Listing[] {
  if (!only?.services) return (only?.namespaces ?? [undefined]).map((namespace) => ({ path: pathOf(kind, namespace) }));
  return only.services.map((key) => {
    const [namespace, name] = split(key);
    return kind === 'Service'
      ? byName(kind, key)
      : { path: pathOf(kind, namespace), labelSelector: `${SERVICE_NAME_LABEL}=${name}` };
  });
}

export function eventListings(only: Only): Listing[] {
  return (namespacesOf(only) ?? [undefined]).map((namespace) => ({
    path: pathOf('Event', namespace),
    fieldSelector: 'type=Warning',
  }));
}

/** A list of its own, so that debug pods can start before the other lists end. */
export const SYSTEM_PODS: Listing = { path: pathOf('Pod', SYSTEM_NAMESPACE), fieldSelector: UNFINISHED };

function podsOutside(namespaces: string[]): Listing {
  return {
    path: pathOf('Pod'),
    fieldSelector: [UNFINISHED, ...namespaces.map((name) => `metadata.namespace!=${name}`)].join(),
  };
}

/** All Pods of a Service's namespace are needed: those that its selector nearly matches are evidence too. */
export function podListings(only: Only): Listing[] {
  const others = namespacesOf(only)?.filter((namespace) => namespace !== SYSTEM_NAMESPACE);
  return (
    others?.map((namespace) => ({ path: pathOf('Pod', namespace), fieldSelector: UNFINISHED })) ?? [
      podsOutside([SYSTEM_NAMESPACE]),
    ]
  );
}

export function agentListings(only: Only): Listing[] {
  const namespaces = namespacesOf(only);
  if (!namespaces) return [];
  return AGENT_SELECTORS.map((labelSelector) => ({
    ...podsOutside(unique([SYSTEM_NAMESPACE, ...namespaces])),
    labelSelector,
  }));
}

export function clientListings(client: string | undefined, only: Only, defaultNamespace: string): Listing[] {
  const name = client?.replace(/^(pods?|po)\//, '');
  if (!name) return [];
  const key = name.includes('/') ? name : `${defaultNamespace}/${name}`;
  const listed = namespacesOf(only)?.includes(split(key)[0]) ?? true;
  return listed || !isPlainKey(key) ? [] : [byName('Pod', key)];
}

function configMapsOf(pod: Pod): (string | undefined)[] {
  if (isProxyPod(pod)) return pod.spec.volumes?.map((volume) => volume.configMap?.name) ?? [];
  if (/^cilium(-agent)?-\w{5}$/.test(pod.metadata.name)) return ['cilium-config'];
  return pod.metadata.name.startsWith('antrea-agent-') ? ['antrea-config'] : [];
}

export function configMapListings(pods: Pod[]): Listing[] {
  const keys = pods.flatMap((pod) =>
    configMapsOf(pod).flatMap((name) => (name ? [`${pod.metadata.namespace}/${name}`] : [])),
  );
  return unique(keys).map((key) => byName('ConfigMap', key));
}
