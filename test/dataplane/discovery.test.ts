import { describe, expect, it } from 'vitest';
import { parseGoDuration } from '../../src/base/duration.ts';
import { parseRelease, releaseOfImage } from '../../src/dataplane/kube-proxy/config/release.ts';
import { findProxyPod } from '../../src/dataplane/kube-proxy/discover/pod.ts';
import { proxyPorts } from '../../src/dataplane/kube-proxy/discover/ports.ts';
import { resolveProfile } from '../../src/dataplane/kube-proxy/discover/profile.ts';
import { lagBudgetMs } from '../../src/dataplane/kube-proxy/discover/timing.ts';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { parseReading } from '../../src/evidence/reading.ts';
import { viewOf } from '../../src/model/view.ts';
import {
  adding,
  configMap,
  podObject,
  proxyPod,
  readFixture,
  replace,
  sampleFiles,
} from '../support/proxy-evidence.ts';

async function discover({ read = false, overrides = {}, ...change }) {
  const source = sourceFromFiles(sampleFiles(change));
  const cluster = viewOf(await source.cluster());
  const state = read ? parseReading(await source.nextReading('node-1')) : undefined;
  return { cluster, state, profile: resolveProfile({ cluster, state, nodeName: 'node-1', overrides }) };
}

const profileOf = async (change) => (await discover(change)).profile;
const HEADER = 'apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n';
const SILENT = { 'configz.json': null, 'metrics.txt': '' };

const podWithFile = (name, path, ...flags) =>
  proxyPod({
    container: {
      image: 'example.com/kube-proxy:v1.31.2-minimal-eksbuild.3',
      command: ['kube-proxy', `--config=${path}`, ...flags],
      volumeMounts: [{ name: 'config', mountPath: path.replace(/[^/]+$/, '') }],
    },
    spec: { volumes: [{ name: 'config', configMap: { name } }] },
  });

const k3sNodes = (server, agent) => (items) => {
  const [first, second] = items.filter(({ kind }) => kind === 'Node');
  first.metadata.annotations = { 'k3s.io/node-args': JSON.stringify(agent) };
  second.metadata.annotations = { 'k3s.io/node-args': JSON.stringify(server) };
};

describe('from the API alone', () => {
  it('lets a configuration file replace every flag but the host name', async () => {
    const text = `${HEADER}mode: ipvs\nhostnameOverride: shared\nmetricsBindAddress: 0.0.0.0:20249\niptables: {masqueradeAll: true, masqueradeBit: null, minSyncPeriod: 9s}\nipvs: {scheduler: lc, syncPeriod: 0s}`;
    const pod = podWithFile(
      'kube-proxy-config',
      '/var/lib/kube-proxy-config/config',
      '--hostname-override=$(NODE_NAME)',
      '--cluster-cidr=10.9.0.0/16',
    );
    const { cluster, profile } = await discover({
      objects: adding(pod, configMap('kube-proxy-config', { config: text })),
    });
    expect(profile).toMatchObject({
      mode: 'ipvs',
      configSource: 'configmap',
      releaseSource: 'image',
      release: { minor: 31, patch: 2 },
    });
    expect(profile.config).toMatchObject({
      hostnameOverride: 'node-1',
      clusterCidrs: [],
      masqueradeAll: true,
      masqueradeBit: 14,
      ipvsScheduler: 'lc',
      syncPeriodMs: 30_000,
      minSyncPeriodMs: 0,
    });
    expect(proxyPorts(cluster, 'node-1')).toEqual({ metrics: 20249, healthz: 10256 });
  });

  it.each([
    [
      'one sh -c string',
      {
        command: [
          '/bin/sh',
          '-c',
          `exec kube-proxy --cluster-cidr="10.8.0.0/14" --masquerade-all --iptables-min-sync-period=10s --feature-gates=A=true,B=false 1>>/var/log/kube-proxy.log 2>&1`,
        ],
      },
    ],
    [
      'a wrapper',
      {
        command: ['/go-runner'],
        args: [
          '--log-file=/var/log/kube-proxy.log',
          '/usr/local/bin/kube-proxy',
          '--masquerade-all=true',
          '--cluster-cidr=10.8.0.0/14',
          '--iptables-min-sync-period=10s',
          '--feature-gates=A=true',
          '--feature-gates=B=false',
        ],
      },
    ],
    [
      "the image's entry point",
      {
        args: [
          '--masquerade-all',
          '--cluster-cidr',
          '10.8.0.0/14',
          '--iptables-min-sync-period',
          '10s',
          '--feature-gates',
          'A=true,B=false',
        ],
      },
    ],
  ])('reads flags behind %s', async (_form, container) => {
    const profile = await profileOf({
      objects: adding(proxyPod({ container, labels: { component: 'kube-proxy', tier: 'node' } })),
    });
    expect(profile).toMatchObject({ mode: 'iptables', configSource: 'flags' });
    expect(profile.config).toMatchObject({
      clusterCidrs: ['10.8.0.0/14'],
      masqueradeAll: true,
      minSyncPeriodMs: 10_000,
      featureGates: { A: true, B: false },
    });
  });

  it("gives a k3s agent its own arguments and the server's cluster CIDR", async () => {
    const agent = ['agent', '--kube-proxy-arg', 'proxy-mode=ipvs', '--kube-proxy-arg=ipvs-strict-arp=true'];
    const profile = await profileOf({ objects: k3sNodes(['server', '--cluster-cidr', '10.50.0.0/16'], agent) });
    expect(profile).toMatchObject({ mode: 'ipvs', config: { clusterCidrs: ['10.50.0.0/16'], strictArp: true } });
    expect((await profileOf({ objects: k3sNodes(['server'], ['agent']) })).config.clusterCidrs).toEqual([
      '10.42.0.0/16',
    ]);
    expect(
      (await profileOf({ objects: k3sNodes(['server', '--disable-kube-proxy'], ['agent']) })).mode,
    ).toBeUndefined();
  });

  it("prefers the pod that runs, and passes over others' pods that borrow the name", async () => {
    const next = proxyPod({
      containerStatus: { state: { waiting: {} } },
      metadata: { name: 'kube-proxy-next', creationTimestamp: '2027-01-01T00:00:00Z' },
    });
    const borrowed = podObject('shop/kube-proxy-ui', { node: 'node-2', labels: { app: 'kube-proxy' } });
    const { cluster } = await discover({ objects: adding(next, proxyPod(), borrowed) });
    expect(findProxyPod(cluster, 'node-1').metadata.name).toBe('kube-proxy-abcde');
    expect(findProxyPod(cluster, 'node-2')).toBeUndefined();
  });
});

describe('from the node', () => {
  const expected = {
    masqueradeAll: true,
    masqueradeBit: 10,
    nodePortAddresses: ['198.18.0.0/24'],
    clusterCidrs: ['10.244.0.0/16', 'fd00:244::/32'],
    minSyncPeriodMs: 1000,
  };
  const versioned = {
    kind: 'KubeProxyConfiguration',
    mode: '',
    clusterCIDR: '10.244.0.0/16,fd00:244::/32',
    nodePortAddresses: ['198.18.0.0/24'],
    iptables: { masqueradeAll: true, masqueradeBit: 10, minSyncPeriod: '1s' },
  };

  it.each([
    ['1.25', readFixture('proxy/configz-1.25.3.json')],
    ['1.31', readFixture('proxy/configz-1.31.4.json')],
    ['1.36, written by hand', JSON.stringify({ 'kubeproxy.config.k8s.io': versioned })],
  ])('reads /configz of %s', async (_release, configz) => {
    const profile = await profileOf({ read: true, edits: { 'configz.json': configz } });
    expect(profile).toMatchObject({ mode: 'iptables', configSource: 'configz', config: expected });
  });

  it('takes the release from the override, metrics, the image and the log, in that order', async () => {
    const objects = adding(proxyPod({ container: { image: 'example.com:5000/kube-proxy:v1.33.1@sha256:00' } }));
    const edits = { ...SILENT, 'kube-proxy.log': readFixture('proxy/wrong-name-1.31.4.log') };
    const changes = [{ objects, overrides: { version: '1.32' } }, { objects }, { objects, edits }, { edits }];
    const profiles = await Promise.all(changes.map((change) => profileOf({ read: true, ...change })));
    expect(profiles.map(({ releaseSource, release }) => `${releaseSource} ${release.text}`)).toEqual([
      'override 1.32',
      'metrics 1.34.3',
      'image 1.33.1',
      'log 1.31.4',
    ]);
  });

  it('goes by the rules when the ConfigMap was edited after kube-proxy started', async () => {
    const withEditAt = (time) => {
      const map = configMap(
        'kube-proxy',
        { 'config.conf': `${HEADER}clusterCIDR: 10.9.0.0/16` },
        { managedFields: [{ time }] },
      );
      return profileOf({
        read: true,
        edits: SILENT,
        objects: adding(podWithFile('kube-proxy', '/etc/config.conf'), map),
      });
    };
    expect(await withEditAt('2026-12-25T07:00:00Z')).toMatchObject({
      configSource: 'configmap',
      config: { clusterCidrs: ['10.9.0.0/16'] },
    });
    expect(await withEditAt('2026-12-25T08:01:00Z')).toMatchObject({
      configSource: 'inferred',
      config: { clusterCidrs: expected.clusterCidrs },
    });
  });

  it('allows about three seconds of lag, and more for a long minSyncPeriod or slow syncs', async () => {
    const budget = async (edits) => {
      const { profile, state } = await discover({ read: true, edits });
      return lagBudgetMs(profile, state);
    };
    const syncsOf = (seconds) => ({ 'metrics.txt': replace(/(rules_duration_seconds_sum\S+) \S+/g, `$1 ${seconds}`) });
    expect(await budget({})).toBe(3000);
    expect(await budget({ 'configz.json': replace('"MinSyncPeriod":"1s"', '"MinSyncPeriod":"10s"') })).toBe(12_000);
    expect(await budget(syncsOf(4))).toBe(10_500);
    expect(await budget(syncsOf(960))).toBe(32_500);
  });
});

describe('overrides', () => {
  it("finds the configuration among kubeadm's documents, and inside a ConfigMap", async () => {
    const own = `${HEADER}mode: nftables\nnftables: {masqueradeBit: 3}`;
    for (const configText of [
      `kind: InitConfiguration\n---\n${own}`,
      JSON.stringify(configMap('kube-proxy', { 'config.conf': own })),
    ]) {
      const profile = await profileOf({ read: true, overrides: { configText } });
      expect(profile).toMatchObject({ mode: 'nftables', configSource: 'override', config: { masqueradeBit: 3 } });
    }
  });

  it.each(['', '[1', 'kind: Service', 'just words'])('refuses the file %j', async (configText) => {
    await expect(profileOf({ overrides: { configText } })).rejects.toMatchObject({ code: 'bad-input' });
  });

  it('refuses a release that is none', async () => {
    await expect(profileOf({ overrides: { version: 'latest' } })).rejects.toMatchObject({ code: 'usage' });
  });
});

it("reads vendors' releases and Go's durations", () => {
  expect(['v1.30.4+k3s1', '1.29.8-gke.1211000', '2.0.0'].map((text) => parseRelease(text)?.patch)).toEqual([
    4,
    8,
    undefined,
  ]);
  expect(releaseOfImage('example.com:5000/kube-proxy')).toBeUndefined();
  expect(['1m30s', '1.5s', '500ms', '0', '5', '1x'].map(parseGoDuration)).toEqual([
    90_000,
    1500,
    500,
    0,
    undefined,
    undefined,
  ]);
});
