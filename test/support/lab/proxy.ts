import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import type { KubeObject } from './api.ts';
import { GO_SETTINGS } from './control-plane.ts';
import { type Backend, CONTROL_VERSION, installRelease, pathWithBackend } from './install.ts';
import { inRuntime } from './kubelet.ts';
import type { Lab } from './lab.ts';
import { CLUSTER_CIDR } from './network.ts';

export interface ProxyOptions {
  mode?: 'iptables' | 'ipvs' | 'nftables';
  version?: string;
  backend?: Backend;
  /** An empty one starts kube-proxy without. */
  clusterCidr?: string;
  flags?: string[];
  /** Fields of a KubeProxyConfiguration. With these kube-proxy gets `--config`, and ignores most flags. */
  config?: KubeObject;
  /** More environment variables, for a kube-proxy that is a plain process. */
  env?: Record<string, string>;
  /** False returns at once, for a kube-proxy that is not meant to sync. */
  wait?: boolean;
}

export type ProxySettings = ProxyOptions &
  Required<Omit<ProxyOptions, 'config' | 'env'>> & { form: 'process' | 'static-pod' | 'daemon-set' };

/** Beyond this, one nftables transaction can stall the machine's kernel for minutes. */
const MAX_NFT_SERVICES = 1000;

export function withDefaults(options: ProxyOptions, form: ProxySettings['form']): ProxySettings {
  const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
  const defaults = { mode: 'iptables', version: CONTROL_VERSION, backend: 'nft', clusterCidr: CLUSTER_CIDR } as const;
  return { ...defaults, flags: [], wait: true, ...given, form };
}

// In both forms, the last two settings keep kube-proxy from changing the whole machine.
export function proxyFlags(n: number, { mode, clusterCidr, flags }: ProxySettings): string[] {
  const cidr = clusterCidr ? [`--cluster-cidr=${clusterCidr}`] : [];
  const usual = [`--hostname-override=node-${n}`, `--proxy-mode=${mode}`, ...cidr];
  return [...usual, ...flags, '--conntrack-max-per-core=0', '--oom-score-adj=0'];
}

export function proxyConfig({ mode, clusterCidr, config }: ProxySettings, kubeconfig: string): KubeObject {
  return {
    apiVersion: 'kubeproxy.config.k8s.io/v1alpha1',
    kind: 'KubeProxyConfiguration',
    clientConnection: { kubeconfig },
    mode,
    clusterCIDR: clusterCidr,
    ...config,
    conntrack: { ...config?.conntrack, maxPerCore: 0 },
    oomScoreAdj: 0,
  };
}

const settingsFile = (lab: Lab, n: number): string => `${lab.dir}/proxy-${n}.json`;
const usesNft = ({ mode, backend }: ProxySettings): boolean => mode === 'nftables' || backend === 'nft';

/** The running kube-proxies, by node. */
export function runningProxies(lab: Lab): Map<number, ProxySettings> {
  const nodes = readdirSync(lab.dir).flatMap((file) => /^proxy-(\d+)\.json$/.exec(file)?.[1] ?? []);
  return new Map(nodes.map(Number).map((n) => [n, JSON.parse(readFileSync(settingsFile(lab, n), 'utf8'))]));
}

/** Refuses a state in which a kube-proxy would write too many Services through nftables. */
export async function checkServiceLimit(lab: Lab, added: KubeObject[], proxies: ProxySettings[]): Promise<void> {
  if (!proxies.some(usesNft)) return;
  const services = [...(await lab.api.list('/api/v1/services')), ...added];
  const names = new Set(services.map(({ metadata }) => `${metadata.namespace ?? 'default'}/${metadata.name}`));
  names.delete('default/kubernetes');
  if (names.size > MAX_NFT_SERVICES) {
    throw new Error(`${names.size} Services are too many for nftables here: use mode iptables with backend legacy`);
  }
}

export async function recordProxy(lab: Lab, n: number, settings: ProxySettings): Promise<void> {
  await checkServiceLimit(lab, [], [settings]);
  // In one step, as is the removal: proxies start side by side, and each reads the others' files.
  writeFileSync(settingsFile(lab, n), JSON.stringify(settings));
}

export const forgetProxy = async (lab: Lab, n: number): Promise<void> => rmSync(settingsFile(lab, n), { force: true });

/** Runs kube-proxy as a plain process, as k3s does, in place of any before it. */
export async function startProxy(lab: Lab, n: number, options: ProxyOptions): Promise<void> {
  const settings = withDefaults(options, 'process');
  const command = [await installRelease(settings.version), `--kubeconfig=${lab.kubeconfig}`];
  if (settings.config) {
    const file = `${lab.dir}/node-${n}/proxy-config.json`;
    await writeFile(file, JSON.stringify(proxyConfig(settings, lab.kubeconfig)));
    command.push(`--config=${file}`);
  }
  await recordProxy(lab, n, settings);
  const env = { ...GO_SETTINGS, PATH: await pathWithBackend(settings.backend), ...settings.env };
  await lab.startDaemon(n, `proxy-${n}`, [...command, ...proxyFlags(n, settings)], env);
  if (settings.wait) await lab.waitForSync([n]);
}

export async function proxyPods(lab: Lab, n: number): Promise<KubeObject[]> {
  const pods = await lab.api.list(`/api/v1/namespaces/kube-system/pods?fieldSelector=spec.nodeName=node-${n}`);
  return pods.filter((pod) => pod.spec.containers[0].name === 'kube-proxy');
}

export async function signalProxy(lab: Lab, n: number, signal: 'STOP' | 'CONT'): Promise<void> {
  if (!existsSync(settingsFile(lab, n))) throw new Error(`node-${n} runs no kube-proxy`);
  if (runningProxies(lab).get(n)?.form === 'process') return lab.signalDaemon(n, `proxy-${n}`, signal);
  const [pod] = await proxyPods(lab, n);
  const container = pod.status.containerStatuses[0].containerID.replace('containerd://', '');
  await inRuntime(lab, n, ['ctr', '-n', 'k8s.io', 'tasks', 'kill', '--signal', `SIG${signal}`, container]);
}
