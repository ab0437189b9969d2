import { rm, writeFile } from 'node:fs/promises';
import { parseAllDocuments, stringify } from 'yaml';
import type { KubeObject } from './api.ts';
import { eventually } from './eventually.ts';
import { type ImageName, proxyImage } from './images.ts';
import { CONTROL_VERSION } from './install.ts';
import { isReady, nodesWithRuntime } from './kubelet.ts';
import type { Lab } from './lab.ts';
import { CONTROL_ADDRESS } from './network.ts';
import {
  forgetProxy,
  type ProxyOptions,
  type ProxySettings,
  proxyConfig,
  proxyFlags,
  proxyPods,
  recordProxy,
  runningProxies,
  withDefaults,
} from './proxy.ts';

export interface ProxyPodOptions extends ProxyOptions {
  /** The tools that kube-proxy's image has. */
  image?: ImageName;
}

const DAEMON_SET = {
  apiVersion: 'apps/v1',
  kind: 'DaemonSet',
  metadata: { name: 'kube-proxy', namespace: 'kube-system' },
};

const manifestFile = (lab: Lab, n: number): string => `${lab.dir}/node-${n}/manifests/kube-proxy.json`;
const backendEnv = ({ backend }: ProxySettings): KubeObject[] =>
  backend === 'legacy' ? [{ name: 'PATH', value: '/usr/legacy:/usr/local/bin:/usr/sbin:/bin' }] : [];

async function waitUntilServing(lab: Lab, nodes: number[]): Promise<void> {
  for (const n of nodes) await eventually(async () => (await proxyPods(lab, n)).some(isReady), { timeout: 600_000 });
  await lab.waitForSync(nodes);
}

async function kubeadmObjects(lab: Lab): Promise<KubeObject[]> {
  const { stdout } = await lab.sh(
    'cp',
    `kubeadm init phase addon kube-proxy --print-manifest --kubeconfig ${lab.kubeconfig} \
      --kubernetes-version v${CONTROL_VERSION} --apiserver-advertise-address ${CONTROL_ADDRESS}`,
  );
  return parseAllDocuments(stdout).flatMap((document) => document.toJS() ?? []);
}

/** Runs kube-proxy as kubeadm does, on the given nodes or all that have a kubelet. Settings go in `config`. */
export async function startProxyDaemonSet(lab: Lab, options: ProxyPodOptions & { nodes?: number[] }): Promise<void> {
  const settings = withDefaults(options, 'daemon-set');
  const nodes = options.nodes ?? nodesWithRuntime(lab);
  await stopProxyDaemonSet(lab);
  const image = await lab.loadImage(await proxyImage(options.image ?? 'tools', settings.version), nodes);
  const objects = await kubeadmObjects(lab);
  const [configMap, daemonSet] = ['ConfigMap', 'DaemonSet'].map((kind) => objects.filter((o) => o.kind === kind)[0]);
  configMap.data['config.conf'] = stringify(proxyConfig(settings, '/var/lib/kube-proxy/kubeconfig.conf'));
  const { spec } = daemonSet.spec.template;
  const [container] = spec.containers;
  container.image = image;
  container.command.push(...settings.flags);
  container.env.push(...backendEnv(settings));
  spec.terminationGracePeriodSeconds = 1;
  const matchExpressions = [{ key: 'kubernetes.io/hostname', operator: 'In', values: nodes.map((n) => `node-${n}`) }];
  spec.affinity = {
    nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [{ matchExpressions }] } },
  };
  for (const n of nodes) {
    await stopProxy(lab, n);
    await recordProxy(lab, n, settings);
  }
  await lab.apply(objects.filter((object) => object !== daemonSet));
  await lab.apply([daemonSet]);
  if (settings.wait) await waitUntilServing(lab, nodes);
}

export async function stopProxyDaemonSet(lab: Lab): Promise<void> {
  await lab.api.delete([DAEMON_SET]);
  for (const [n, { form }] of runningProxies(lab)) {
    if (form !== 'daemon-set') continue;
    await eventually(async () => (await proxyPods(lab, n)).length === 0);
    await forgetProxy(lab, n);
  }
}

/** Runs kube-proxy as a static pod with flags, as kOps, GKE and RKE2 do. */
export async function startProxyStaticPod(lab: Lab, n: number, options: ProxyPodOptions): Promise<void> {
  const settings = withDefaults(options, 'static-pod');
  await stopProxy(lab, n);
  await recordProxy(lab, n, settings);
  const kubeconfig = '/var/lib/kube-proxy/kubeconfig';
  const container = {
    name: 'kube-proxy',
    image: await lab.loadImage(await proxyImage(options.image ?? 'tools', settings.version), [n]),
    command: ['/usr/local/bin/kube-proxy', `--kubeconfig=${kubeconfig}`, ...proxyFlags(n, settings)],
    env: backendEnv(settings),
    securityContext: { privileged: true },
    volumeMounts: [{ name: 'kubeconfig', mountPath: kubeconfig, readOnly: true }],
  };
  const pod = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'kube-proxy', namespace: 'kube-system', labels: { component: 'kube-proxy', tier: 'node' } },
    spec: {
      hostNetwork: true,
      terminationGracePeriodSeconds: 1,
      containers: [container],
      volumes: [{ name: 'kubeconfig', hostPath: { path: lab.kubeconfig, type: 'File' } }],
    },
  };
  await writeFile(manifestFile(lab, n), JSON.stringify(pod));
  if (settings.wait) await waitUntilServing(lab, [n]);
}

/** Stops a node's kube-proxy and leaves its rules. */
export async function stopProxy(lab: Lab, n: number): Promise<void> {
  const form = runningProxies(lab).get(n)?.form;
  if (form === 'daemon-set') throw new Error(`node-${n}'s kube-proxy belongs to the DaemonSet: use stopProxyDaemonSet`);
  if (form === 'static-pod') {
    await rm(manifestFile(lab, n));
    await eventually(async () => (await proxyPods(lab, n)).length === 0);
  }
  await lab.stopDaemon(n, `proxy-${n}`);
  await forgetProxy(lab, n);
}
