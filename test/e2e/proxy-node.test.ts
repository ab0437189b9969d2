// kube-proxy in each of its forms, and the host beneath it, as the plugin finds them through a debug pod.
import { beforeAll, expect, it } from 'vitest';
import { parse, stringify } from 'yaml';
import { fixOf, ownCodes, ownFindings, soleFinding } from '../analysis/proxy/findings.ts';
import { runJson } from '../support/cli.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { eventually, isReady, pod, service } from '../support/lab/index.ts';
import { proxyPods } from '../support/lab/proxy.ts';

describeCluster('kube-proxy and its host, live', () => {
  const lab = useLab();
  const IMAGE = ['--image', 'lab.invalid/tools:1', '--image-pull-policy', 'Never'];
  const CONFIG_MAP = {
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: { name: 'kube-proxy', namespace: 'kube-system' },
  };
  const diagnose = async (...flags) => (await lab.pluginJson(['diagnose', ...flags])).report;
  const runFix = (finding) => lab.sh(fixOf(finding).node ?? 'cp', fixOf(finding).command);

  async function editConfig(change) {
    const { data } = await lab.api.get(CONFIG_MAP);
    await lab.api.patch(CONFIG_MAP, {
      data: { 'config.conf': stringify({ ...parse(data['config.conf']), ...change }) },
    });
  }

  /** What the API's objects alone say of the node's kube-proxy. */
  async function declaredProxy() {
    const dir = await lab.scratch();
    await lab.snapshot(dir, []);
    await lab.sh(
      'cp',
      `mkdir ${dir}/nodes/node-1; ip -o address >${dir}/nodes/node-1/ip-address.txt
      kubectl -n kube-system get configmaps -o yaml >${dir}/cluster/configmaps.yaml`,
    );
    return (await runJson(['diagnose', '--from', dir])).report.proxies[0];
  }

  beforeAll(async () => {
    await lab.addNode(1);
    await lab.apply([pod('web'), pod('client'), service('web', { clusterIP: '10.96.0.80', selector: { app: 'web' } })]);
    await lab.waitForEndpoints('web', 1);
    await lab.waitForPod('client');
  });

  it("names what serves Services in kube-proxy's place", async () => {
    const cilium = {
      ...CONFIG_MAP,
      metadata: { ...CONFIG_MAP.metadata, name: 'cilium-config' },
      data: { 'kube-proxy-replacement': 'true' },
    };
    const agent = pod('kube-system/cilium-x7k2p', { node: 1, labels: { 'k8s-app': 'cilium' } });
    await lab.apply([cilium, agent]);
    const report = await diagnose(...IMAGE);
    soleFinding(report, 'proxy-replaced', { severity: 'info' });
    expect(report).toMatchObject({ status: 'healthy', proxies: [{ mode: null, replacement: 'Cilium' }] });
    await lab.delete([cilium, agent]);
  });

  it('reads a kube-proxy that has no pod', async () => {
    await lab.startProxy(1, { version: '1.30.3' });
    const report = await diagnose(...IMAGE);
    expect(report.proxies).toMatchObject([{ mode: 'iptables', version: '1.30.3', configSource: 'configz' }]);
    expect(report.proxies[0].syncSeconds).toBeGreaterThan(0);
    expect(ownCodes(report)).toEqual([]);
  });

  it('finds forwarding and bridge netfilter off and kube-proxy stopped, and its fixes bring traffic back', async () => {
    const call = (patience) => lab.send({ pod: 'client' }, '10.96.0.80:80', { patience });
    await lab.stopProxy(1);
    await lab.sh(
      1,
      'sysctl -w net.bridge.bridge-nf-call-iptables=0 net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0',
    );
    const findings = ownFindings(await diagnose(...IMAGE));
    expect(findings).toMatchObject([
      { code: 'host-bridge-netfilter-off', severity: 'error', services: ['default/web'], confirmed: true },
      { code: 'host-forwarding-off', severity: 'error', evidence: ['net.ipv4.ip_forward = 0'] },
      { code: 'proxy-absent', severity: 'warning' },
    ]);
    await runFix(findings[1]);
    expect((await call(1)).outcome).toBe('silent');
    await runFix(findings[0]);
    expect((await call(30)).outcome).toBe('answered');
  });

  it("reads a static pod's flags, finds it frozen, and restarts it by its container", async () => {
    await lab.startProxyStaticPod(1, { flags: ['--masquerade-all'] });
    await lab.freezeProxy(1);
    const report = await diagnose();
    expect(report.proxies).toMatchObject([{ mode: 'iptables', version: '1.34.3', configSource: 'flags' }]);
    expect(report.findings.filter(({ code }) => code.startsWith('rules-'))).toEqual([]);
    const finding = soleFinding(report, 'proxy-hung', { severity: 'warning', confirmed: true });
    const [{ status }] = await proxyPods(lab, 1);
    expect(fixOf(finding).command).toBe(`crictl stop ${status.containerStatuses[0].containerID.split('//')[1]}`);
    await lab.thawProxy(1);
  });

  it("reads a DaemonSet's ConfigMap, and finds an edit that the process has not seen", async () => {
    await lab.startProxyDaemonSet({ flags: ['--proxy-mode=ipvs'] });
    expect(await declaredProxy()).toMatchObject({ mode: 'iptables', version: '1.34.3', configSource: 'configmap' });
    await editConfig({ iptables: { masqueradeAll: true } });
    const finding = soleFinding(await diagnose(), 'proxy-config-not-applied', { severity: 'warning' });
    expect(finding.evidence).toContain('masqueradeAll: true in the ConfigMap, false in the process');

    await runFix(finding);
    await eventually(async () => (await proxyPods(lab, 1)).some(isReady));
    await lab.waitForSync([1]);
    const report = await diagnose();
    expect(ownCodes(report)).toEqual([]);
    expect(report).toMatchObject({ status: 'healthy', proxies: [{ configSource: 'configz' }] });
  });

  it('quotes why kube-proxy crashes, even when the node cannot be read', async () => {
    await editConfig({ clusterCIDR: 'not-a-range' });
    await lab.kubectl(['-n', 'kube-system', 'delete', 'pod', '-l', 'k8s-app=kube-proxy']);
    await eventually(async () => (await proxyPods(lab, 1))[0].status.containerStatuses[0].restartCount > 0);
    // It runs for a moment at each restart, and its log is gone for a moment too.
    await eventually(async () => {
      const report = await diagnose(
        '--via',
        'debug-pod',
        '--image',
        'lab.invalid/absent:1',
        '--image-pull-policy',
        'Never',
      );
      expect(soleFinding(report, 'proxy-crash-looping').evidence.join('\n')).toContain('not-a-range');
      expect(report.coverage).toContainEqual(expect.objectContaining({ check: 'rules', state: 'not-checked' }));
    });
  });
});
