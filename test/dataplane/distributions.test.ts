import { readdirSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { logSteps, reconfigureSteps } from '../../src/analysis/checks/proxy/effects.ts';
import { restartSteps } from '../../src/analysis/remedies.ts';
import { distributionAt } from '../../src/dataplane/kube-proxy/discover/declared.ts';
import { proxyPorts } from '../../src/dataplane/kube-proxy/discover/ports.ts';
import { loadEvidence, sourceFromFiles } from '../../src/evidence/files/index.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { fixture } from '../support/cli.ts';
import { adding, diagnoseSample, proxyPod, readFixture, replace, sampleFiles } from '../support/proxy-evidence.ts';
import { contextOf, edited, filesOf } from './recordings.ts';

/** Makes node-1 of a sample a node of the distribution. */
const on =
  (name, keep = (_object) => true) =>
  (items) => {
    const [node, ...others] = parseAllDocuments(readFixture(`distributions/${name}.yaml`)).map((each) => each.toJS());
    const own = items.find(({ kind, metadata }) => kind === 'Node' && metadata.name === 'node-1');
    Object.assign(own.metadata, {
      labels: { ...own.metadata.labels, ...node.metadata.labels },
      annotations: node.metadata.annotations,
    });
    own.status.nodeInfo = node.status.nodeInfo;
    items.push(...others.filter(keep));
  };
const contextOn = (name, keep = undefined) =>
  contextOf(sampleFiles({ objects: on(name, keep), edits: { 'configz.json': null } }));
const commands = (steps) => steps.map(({ args }) => args.join(' ')).join('; ');

const DELETE = /^-n kube-system delete pod kube-proxy-\S+$/;
const LOGS = /^-n \S+ logs \S+ (-c kube-proxy )?--tail=100$/;
const EDIT = /edit configmap kube-proxy/;
const NOTHING = /^$/;
const CASES = [
  ['kubeadm', 'kubeadm', 'configmap', DELETE, LOGS, EDIT],
  ['kind', 'kubeadm', 'configmap', DELETE, LOGS, EDIT],
  ['minikube', 'kubeadm', 'configmap', DELETE, LOGS, EDIT],
  ['eks', 'EKS', 'configmap', DELETE, LOGS, /edit configmap kube-proxy-config/],
  ['eks-auto-mode', 'EKS Auto Mode', 'inferred', NOTHING, NOTHING, /AWS/],
  ['gke', 'GKE', 'flags', /^crictl stop abc123$/, /^tail -n 100 \/var\/log\/kube-proxy.log$/, /Google/],
  ['aks', 'AKS', 'flags', DELETE, LOGS, /kubeProxyConfig.* get pod /],
  ['k3s', 'k3s', 'flags', /^systemctl restart k3s$/, /^journalctl -u k3s /, /kube-proxy-arg.*restart k3s$/],
  ['rke2', 'RKE2', 'flags', /rke2\/bin\/crictl .* stop abc123$/, LOGS, /rke2\/config.yaml/],
  ['k0s', 'k0s', 'configmap', DELETE, LOGS, /spec.network.kubeProxy.* get configmap /],
  // The sample's rules are of iptables mode, and outweigh a ConfigMap that says nftables.
  ['talos', 'Talos', 'inferred', DELETE, LOGS, /machine configuration.* get configmap kube-proxy-config-/],
  [
    'microk8s',
    'MicroK8s',
    'inferred',
    /restart snap.microk8s.daemon-kubelite$/,
    /^journalctl -u snap/,
    /args\/kube-proxy/,
  ],
  ['kops', 'kOps', 'flags', /^crictl stop abc123$/, LOGS, /kops edit cluster/],
  ['gardener', 'Gardener', 'configmap', DELETE, /-c kube-proxy/, /Shoot.* get configmap /],
  [
    'openshift',
    'OpenShift',
    'configmap',
    /^-n openshift-kube-proxy delete pod/,
    LOGS,
    /edit network.operator.openshift.io cluster$/,
  ],
];

it('has a case for each fixture', () => {
  const files = readdirSync(fixture('distributions')).filter((name) => name.endsWith('.yaml'));
  expect(CASES.map(([file]) => `${file}.yaml`).sort()).toEqual(files.sort());
});

it.each(CASES)(
  'finds kube-proxy on %s, and gives advice that works there',
  async (file, name, source, restart, log, edit) => {
    const context = await contextOn(file);
    expect([distributionAt(context.cluster, 'node-1').name, context.profile.configSource]).toEqual([name, source]);
    expect(commands(restartSteps(context))).toMatch(restart);
    expect(commands(logSteps(context))).toMatch(log);
    const steps = reconfigureSteps(context, 'Set it');
    expect(`${steps[0].why} ${commands(steps)}`).toMatch(edit);
  },
);

it("knows OpenShift's ports with and without its ConfigMap", async () => {
  for (const keep of [undefined, ({ kind }) => kind !== 'ConfigMap']) {
    expect(proxyPorts((await contextOn('openshift', keep)).cluster, 'node-1')).toEqual({
      metrics: 29102,
      healthz: 10255,
    });
  }
});

/** Plays a sample as a live reading with these gaps. */
function withGaps(change, { node = {}, cluster = {}, outputs = [] }) {
  const source = sourceFromFiles(sampleFiles(change));
  return diagnose({
    ...source,
    cluster: async () => {
      const record = await source.cluster();
      return { ...record, gaps: { ...record.gaps, ...cluster } };
    },
    nextReading: async (name) => {
      const raw = await source.nextReading(name);
      return raw && { ...raw, started: 1, outputs: [...raw.outputs, ...outputs], gaps: { ...raw.gaps, ...node } };
    },
  });
}

describe('EKS Auto Mode, beside nodes with a kube-proxy pod', () => {
  const objects = (items) => {
    on('eks-auto-mode')(items);
    items.push(proxyPod({ node: 'node-2' }));
  };
  const edits = { 'configz.json': null, 'metrics.txt': null };
  const codes = ({ findings }) => findings.map(({ code }) => code);

  it('lacks kube-proxy when both of its ports refuse', async () => {
    const healthz = { name: 'healthz', kind: 'healthz', text: '[{"port":10256,"path":"/healthz","result":"refused"}]' };
    const node = { metrics: { reasonCode: 'port-refused', reason: 'Refused.' } };
    expect(codes(await withGaps({ objects, edits }, { node, outputs: [healthz] }))).toContain('proxy-absent');
  });

  it('needs no pod', async () => {
    expect(codes(await withGaps({ objects, edits }, {}))).not.toContain('proxy-absent');
  });
});

it('says that a ConfigMap was refused, and keeps the exit code', async () => {
  const cluster = { ConfigMap: { reasonCode: 'forbidden', reason: 'You may not list configmaps.' } };
  const report = await withGaps({ objects: on('talos', ({ kind }) => kind !== 'ConfigMap') }, { cluster });
  expect(report.status).toBe('healthy');
  expect(report.coverage).toContainEqual(
    expect.objectContaining({ check: 'proxy', reasonCode: 'forbidden', reason: expect.stringContaining('ConfigMap') }),
  );
});

it('restarts the kube-proxy of several nodes with one command', async () => {
  const metadata = { ownerReferences: [{ kind: 'DaemonSet', name: 'kube-proxy' }] };
  const objects = (items) => {
    adding(...['node-1', 'node-2'].map((node) => proxyPod({ node, metadata })))(items);
    items.find(
      ({ kind, metadata }) => kind === 'EndpointSlice' && metadata.name.startsWith('cart'),
    ).endpoints[0].addresses = ['10.244.1.99'];
  };
  const files = { ...sampleFiles({ objects }), ...sampleFiles({ objects, node: 'node-2' }) };
  const { findings } = await diagnose(sourceFromFiles(files));
  const onBoth = findings.filter(({ nodes }) => nodes.length === 2);
  const fixes = onBoth.flatMap(({ next }) => next.filter(({ changes }) => changes).map(({ command }) => command));
  expect(fixes).toEqual(['kubectl -n kube-system rollout restart daemonset/kube-proxy']);
});

describe('refused requests in the metrics', () => {
  const files = filesOf('../faults/k3s-stuck-others-403');
  const causeOf = async (each) =>
    (await diagnose(sourceFromFiles(each))).findings.find(({ code }) => code.startsWith('proxy-')).code;

  it("are not kube-proxy's where others share its process", async () => {
    expect(await causeOf(files)).toBe('proxy-stuck');
  });

  it("are kube-proxy's where it runs alone", async () => {
    expect(await causeOf(edited(files, /metrics/, (text) => text.replace(':6444', ':6443')))).toBe('proxy-api-failing');
  });
});

describe('a known bug', () => {
  const summaries = ({ findings }) =>
    findings.filter(({ code }) => code === 'proxy-known-bug').map(({ summary }) => summary);

  it('is named up to the patch that fixed it', async () => {
    const on122 = (version) =>
      diagnose(sourceFromFiles(filesOf('../faults/bug-fixed-in-a-patch')), {
        targets: ['shop/dns'],
        overrides: { version },
      });
    expect(summaries(await on122('1.22.3'))).toEqual([expect.stringContaining('fixed in 1.22.4')]);
    expect(summaries(await on122('1.22.17'))).toEqual([]);
  });

  it.each([
    ['1.33.0', /1\.33\.0 keeps UDP flows/],
    ['1.33.5', /1\.33\.5 may have a bug .* perhaps in a patch of 1\.33$/],
  ])('says "may" only where a patch could have the fix: %s', async (version, summary) => {
    const edits = { 'conntrack.txt': replace(/(src=10\.244\.2\.53 dst=\S+ sport=)5353/g, '$15354') };
    expect(summaries(await diagnoseSample({ edits }, { overrides: { version } }))).toEqual([
      expect.stringMatching(summary),
    ]);
  });
});

it('names the table on which an old nft crashes', async () => {
  const report = await diagnose(await loadEvidence([fixture('faults/nft-crashes.tar.gz')], {}), {
    targets: ['shop/web'],
    client: 'shop/client',
  });
  expect(report.findings.find(({ code }) => code === 'proxy-sync-failing').summary).toMatch(
    /nft crashes.* in table inet host$/,
  );
});
