// Faults whose rules look like a plainer one's, caused for real. Traffic fails before the suggested fix, and works after it.
import { beforeAll, expect, it } from 'vitest';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import {
  deployment,
  endpointSlice,
  eventually,
  IMAGES,
  namespace,
  nodeAddress,
  service,
} from '../support/lab/index.ts';

describeCluster('causes behind a plainer symptom', () => {
  const lab = useLab();
  const errors = async (...args) => {
    const { report } = await lab.pluginJson(['diagnose', ...args, '--settle', '2s', '--image', IMAGES.tools.tag]);
    return report.findings.filter(({ severity }) => severity === 'error');
  };
  const answers = async (from, to) => (await lab.send(from, to)).outcome === 'answered';
  const runFix = ({ next }) => lab.sh('cp', next.find(({ changes }) => changes).command);

  beforeAll(async () => {
    await lab.addNode(1);
    await lab.startProxyDaemonSet();
    await lab.apply([namespace('shop')]);
    await lab.apply([
      service('shop/edge', { selector: { app: 'edge' } }),
      deployment('shop/edge', 1, { container: { ports: [{ containerPort: 8080, hostPort: 9100 }] } }),
    ]);
    await lab.waitForEndpoints('shop/edge', 1);
    await lab.waitForSync();
  });

  it("finds a hostPort that a flush took, for the Pod's Service", async () => {
    const hostPort = `${nodeAddress(1)}:9100`;
    expect(await answers('cp', hostPort)).toBe(true);
    expect(await errors('shop/edge')).toEqual([]);
    await lab.sh(1, 'for tool in iptables-nft iptables-legacy; do $tool -t nat -F CNI-HOSTPORT-DNAT || true; done');
    expect(await answers('cp', hostPort)).toBe(false);
    const found = await errors('shop/edge');
    expect(found).toMatchObject([{ code: 'rules-host-port-missing', services: ['shop/edge'] }]);
    await runFix(found[0]);
    await eventually(async () => expect(await answers('cp', hostPort)).toBe(true));
  });

  it('finds a Service that keeps its old rules under a kube-proxy that syncs', async () => {
    const [{ addresses }] = await lab.waitForEndpoints('shop/edge', 1);
    await lab.apply([
      service('shop/moved', { clusterIP: '10.96.0.77' }),
      endpointSlice('shop/moved', ['10.244.1.250']),
    ]);
    await lab.waitForSync();
    const { stdout: before } = await lab.sh(1, 'iptables-nft-save -t nat');
    await lab.apply([endpointSlice('shop/moved', addresses)]);
    await lab.waitForSync();
    // This leaves what a lost event does. With nothing changing, kube-proxy's next sync is an hour away.
    await lab.on(1, 'iptables-nft-restore', [], { input: `${before}\n` });
    expect(await answers(1, '10.96.0.77:80')).toBe(false);
    const [cause, effect] = await errors('shop/moved');
    expect(cause).toMatchObject({ code: 'proxy-lost-update', services: ['shop/moved'] });
    expect(effect).toMatchObject({ code: 'rules-wrong-backend', causedBy: cause.id });
    await runFix(cause);
    await eventually(async () => expect(await answers(1, '10.96.0.77:80')).toBe(true));
  });
});
