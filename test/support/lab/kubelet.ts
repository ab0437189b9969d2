import { existsSync, readdirSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import type { KubeObject } from './api.ts';
import { GO_SETTINGS } from './control-plane.ts';
import { eventually } from './eventually.ts';
import { buildImage, IMAGES, type Image } from './images.ts';
import { type Backend, BIN, pathWithBackend } from './install.ts';
import type { Lab } from './lab.ts';
import type { RunResult } from './machine.ts';
import { CLUSTER_DNS, nodeAddress, nodeAddress6 } from './network.ts';
import { cniConfig, cniPlugins } from './pod-networks.ts';

/** Fields of a KubeletConfiguration, and the iptables backend in which kubelet leaves its hint. */
export type KubeletOptions = KubeObject & { backend?: Backend };

const SLOW = { timeout: 600_000, interval: 300 };

const containerdConfig = (dir: string, plugins: string): string => `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "${IMAGES.tools.tag}"
  restrict_oom_score_adj = true
  cni = { bin_dir = "${plugins}", conf_dir = "${dir}/cni" }
`;

const kubeletConfig = (dir: string, overrides: KubeObject): KubeObject => ({
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
  authorization: { mode: 'AlwaysAllow' },
  cgroupDriver: 'cgroupfs',
  cgroupsPerQOS: false,
  enforceNodeAllocatable: [],
  failSwapOn: false,
  resolvConf: '',
  evictionHard: { 'memory.available': '1Mi' },
  imageGCHighThresholdPercent: 100,
  localStorageCapacityIsolation: false,
  staticPodPath: `${dir}/manifests`,
  ...overrides,
  // These two protect the machine, so no test may change them.
  protectKernelDefaults: true,
  oomScoreAdj: 0,
});

/** Runs a command beside a node's containerd, where `ctr` works. */
export async function inRuntime(lab: Lab, n: number, argv: string[]): Promise<RunResult> {
  return lab.on(n, 'nsenter', ['--target', await lab.daemonPid(n, `node-${n}`), '--mount', '--pid', ...argv]);
}

const hasRuntime = (lab: Lab, n: number): boolean => existsSync(`${lab.dir}/node-${n}/containerd.toml`);

export function nodesWithRuntime(lab: Lab): number[] {
  return readdirSync(lab.dir)
    .filter((name) => /^node-\d+$/.test(name))
    .map((name) => Number(name.slice('node-'.length)))
    .filter((n) => hasRuntime(lab, n));
}

/** A kubelet is started again at once, so that only its log shows a crash. */
export async function kubeletCrashes(lab: Lab): Promise<string[]> {
  const nodes = existsSync(lab.dir) ? nodesWithRuntime(lab) : [];
  const logs = await Promise.all(nodes.map((n) => lab.daemonLog(`node-${n}`)));
  return logs.flatMap((log) => log.match(/^panic: (.*\n){1,20}/gm) ?? []);
}

export async function loadImage(lab: Lab, image: Image, nodes: number[]): Promise<string> {
  const command = ['ctr', '-n', 'k8s.io', 'images', 'import', '--no-unpack', await buildImage(image)];
  await Promise.all(nodes.map((n) => eventually(() => inRuntime(lab, n, command), SLOW)));
  return image.tag;
}

async function startRuntime(lab: Lab, n: number, backend: Backend): Promise<void> {
  const dir = `${lab.dir}/node-${n}`;
  for (const folder of ['cni', 'manifests']) await mkdir(`${dir}/${folder}`);
  await writeFile(`${dir}/cni/10-lab.conflist`, JSON.stringify(cniConfig(lab, n)));
  await writeFile(`${dir}/containerd.toml`, containerdConfig(dir, await cniPlugins(lab)));
  const cgroups = lab.vmOf(n)
    ? ['--cgroup']
    : ['bash', `${lab.dir}/scripts/cgroup.sh`, `${lab.dir}/cgroups`, `proxy-doctor-${lab.netns(n)}`];
  const command = [
    ['--mount', '--uts', '--ipc', ...cgroups, 'bash', `${lab.dir}/scripts/node.sh`, dir, `node-${n}`],
    [`${BIN}/kubelet`, `--config=${dir}/kubelet.json`, `--kubeconfig=${lab.kubeconfig}`],
    [`--node-ip=${nodeAddress(n)},${nodeAddress6(n)}`, '--housekeeping-interval=1m'],
  ];
  await lab.startDaemon(n, `node-${n}`, command.flat(), { ...GO_SETTINGS, PATH: await pathWithBackend(backend) });
  await loadImage(lab, IMAGES.tools, [n]);
}

/** Starts kubelet, or starts it again with another configuration, and waits until the Node is Ready. */
export async function startKubelet(lab: Lab, n: number, options: KubeletOptions): Promise<void> {
  const { backend = 'nft', ...overrides } = options;
  const dir = `${lab.dir}/node-${n}`;
  if (hasRuntime(lab, n)) await stopKubelet(lab, n);
  else await startRuntime(lab, n, backend);
  const node = { apiVersion: 'v1', kind: 'Node', metadata: { name: `node-${n}` } };
  await lab.api.patch(node, { status: { conditions: null } }, '/status');
  const dns = lab.settings.clusterDns ? { clusterDNS: [CLUSTER_DNS], clusterDomain: 'cluster.local' } : {};
  await writeFile(`${dir}/kubelet.json`, JSON.stringify(kubeletConfig(dir, { ...dns, ...overrides })));
  await writeFile(`${dir}/kubelet.on`, '');
  await eventually(async () => isReady(await lab.api.get(node)), SLOW);
}

/** Its pods run on and its Node stays Ready, as in the first minute after a real kubelet dies. */
export async function stopKubelet(lab: Lab, n: number): Promise<void> {
  const marker = `${lab.dir}/node-${n}/kubelet.on`;
  if (!existsSync(marker)) return;
  await rm(marker);
  const script = 'read -r pid </run/kubelet.pid; kill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.05; done';
  await inRuntime(lab, n, ['sh', '-c', script]);
}

/** Whether a Node or a Pod is Ready. */
export function isReady(object: KubeObject): boolean {
  const conditions: KubeObject[] = object.status?.conditions ?? [];
  return conditions.some(({ type, status }) => type === 'Ready' && status === 'True');
}
