// What the API says of a node's kube-proxy. The running process may be older than this.

import { memoize } from '../../../base/util.ts';
import { podRangesOf } from '../../../model/nodes.ts';
import type { ConfigMap, Node, Pod } from '../../../model/objects.ts';
import { distributionOf, K3S_ARGS, type NodeDistribution } from '../../distributions.ts';
import { type Settings, withoutUndefined } from '../config/config.ts';
import { parseConfigDocument } from '../config/document.ts';
import { flagValue, parseFlags, settingsOfFlags } from '../config/flags.ts';
import { findProxyPod, proxyArguments, proxyContainer, proxyContainerStatus, type WithObjects } from './pod.ts';

export interface Declared {
  source: 'configmap' | 'flags';
  settings: Settings;
  configMap?: ConfigMap;
}

function findNode(cluster: WithObjects, nodeName: string): Node | undefined {
  return cluster.index.nodes.byName.get(nodeName);
}

const settingsByKey = memoize(
  ({ data = {} }: ConfigMap) => new Map(Object.entries(data).map(([key, text]) => [key, parseConfigDocument(text)])),
);

/** Follows the path of `--config` through the pod's mounts. */
function mountedFile(cluster: WithObjects, pod: Pod, path: string): Declared | undefined {
  for (const { name, mountPath, subPath = '' } of proxyContainer(pod)?.volumeMounts ?? []) {
    const root = mountPath.replace(/\/+$/, '');
    if (path !== root && !path.startsWith(`${root}/`)) continue;
    const volume = pod.spec.volumes?.find((candidate) => candidate.name === name)?.configMap;
    const file = `${subPath}${path.slice(root.length)}`.replace(/^\/+/, '');
    const configMap = cluster.objects.ConfigMap.find(
      ({ metadata }) => metadata.name === volume?.name && metadata.namespace === pod.metadata.namespace,
    );
    const key = volume?.items?.find((item) => item.path === file)?.key ?? file;
    const settings = configMap && settingsByKey(configMap).get(key);
    if (settings) return { source: 'configmap', settings, configMap };
  }
  return undefined;
}

/** A variable that could not be expanded is taken to hold the right name. */
export function hostnameFlag(pod: Pod): string | undefined {
  const flags = parseFlags(proxyArguments(pod));
  return flags.has('hostname-override') ? (flagValue(flags, 'hostname-override') ?? pod.spec.nodeName) : undefined;
}

function declaredByPod(cluster: WithObjects, pod: Pod): Declared | undefined {
  const flags = parseFlags(proxyArguments(pod));
  if (flags.size === 0) return undefined;
  if (!flags.has('config')) return { source: 'flags', settings: settingsOfFlags(flags) };
  const file = mountedFile(cluster, pod, flagValue(flags, 'config') ?? '');
  if (!file) return undefined;
  // The file replaces every flag but this one.
  const hostnameOverride = hostnameFlag(pod) ?? file.settings.hostnameOverride;
  return { ...file, settings: { ...file.settings, hostnameOverride } };
}

function k3sArguments(node: Node): string[] | undefined {
  try {
    const words: unknown = JSON.parse(node.metadata.annotations?.[K3S_ARGS] ?? '');
    return Array.isArray(words) ? words.map(String) : undefined;
  } catch {
    return undefined;
  }
}

/** Agents take the cluster CIDR, and whether kube-proxy runs at all, from the servers. */
function k3sServerFlags(nodes: Node[]): ReturnType<typeof parseFlags> | undefined {
  const server = nodes.find((node) => k3sArguments(node)?.[0] === 'server');
  return server && parseFlags(k3sArguments(server) ?? []);
}

function k3sDisablesProxy(cluster: WithObjects): boolean {
  const value = k3sServerFlags(cluster.objects.Node)?.get('disable-kube-proxy')?.at(-1);
  return value !== undefined && value !== 'false';
}

function declaredByK3s(cluster: WithObjects, node: Node | undefined): Declared | undefined {
  const words = node && k3sArguments(node);
  const server = words && k3sServerFlags(cluster.objects.Node);
  if (!words || !server || k3sDisablesProxy(cluster)) return undefined;
  const passed = words.flatMap((word, index) => {
    if (words[index - 1] === '--kube-proxy-arg') return [word];
    return word.startsWith('--kube-proxy-arg=') ? [word.slice(word.indexOf('=') + 1)] : [];
  });
  const flags = parseFlags(passed.map((word) => word.replace(/^-*/, '--')));
  if (flags.has('config')) return undefined;
  const hasIpv4 = podRangesOf(node)[0]?.includes(':') !== true;
  const clusterCidr = server.get('cluster-cidr')?.join(',') ?? (hasIpv4 ? '10.42.0.0/16' : 'fd00:42::/56');
  const settings = { clusterCidrs: clusterCidr.split(','), ...withoutUndefined(settingsOfFlags(flags)) };
  return { source: 'flags', settings };
}

/** Undefined when the API does not show the whole configuration. */
export function declaredSettings(cluster: WithObjects, nodeName: string): Declared | undefined {
  const pod = findProxyPod(cluster, nodeName);
  return pod ? declaredByPod(cluster, pod) : declaredByK3s(cluster, findNode(cluster, nodeName));
}

export function distributionAt(cluster: WithObjects, nodeName: string): NodeDistribution {
  return distributionOf(findNode(cluster, nodeName), findProxyPod(cluster, nodeName));
}

/** When the ConfigMap was last written, if that is known to be after the pod's kube-proxy started. */
export function editedSinceStart({ metadata }: ConfigMap, pod: Pod): string | undefined {
  const started = Date.parse(proxyContainerStatus(pod)?.state?.running?.startedAt ?? '');
  const times = [metadata.creationTimestamp, ...(metadata.managedFields ?? []).map(({ time }) => time)];
  const edited = times.filter(Boolean).sort().at(-1);
  return Date.parse(edited ?? '') > started ? edited : undefined;
}
