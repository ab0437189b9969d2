import { beforeAll, expect, it } from 'vitest';
import { runJson } from '../support/cli.ts';
import { blamed, errorsOf, expectHealthy } from '../support/findings.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import {
  DNS_PORT,
  endpointSlice,
  eventually,
  IMAGES,
  nodeAddress,
  service,
  udpClientCommand,
} from '../support/lab/index.ts';

const NODE_PORT = 30053;
// An emulated node is some twenty times slower than a real one.
const FLAGS = ['--node', 'node-1', '--image', IMAGES.tools.tag, '--via', 'debug-pod', '--node-timeout', '5m'];
const SLOW = 600_000;

describeCluster('diagnose, through a debug pod on a kernel with IPVS', () => {
  const lab = useLab({ controllers: false });
  const dnsSlice = (address) => endpointSlice('dns', [address], { ports: [DNS_PORT] });
  const diagnose = (...args) => lab.pluginJson(['diagnose', ...args, ...FLAGS]);
  let backend = '';

  beforeAll(async () => {
    await Promise.all([lab.addVm(1), lab.addHost(2)]);
    const { host, address } = await lab.addPodHost(2, 53);
    backend = address;
    await lab.startEcho(host);
    await lab.apply([
      service('dns', { type: 'NodePort', ports: [{ ...DNS_PORT, nodePort: NODE_PORT }] }),
      dnsSlice(backend),
      service('web', { sessionAffinity: 'ClientIP' }),
      endpointSlice('web', [backend]),
    ]);
    await Promise.all([lab.startKubelet(1), lab.startProxy(1, { mode: 'ipvs', wait: false })]);
    // Nothing changes after the start, so the first sync of each family is the last that matters.
    const firstSyncs = /^kubeproxy_sync_proxy_rules_duration_seconds_count\S* [1-9]/gm;
    await eventually(
      async () =>
        expect((await lab.sh(1, 'curl -sf 127.0.0.1:10249/metrics')).stdout.match(firstSyncs)).toHaveLength(2),
      { timeout: SLOW, interval: 2000 },
    );
    await lab.startDaemon('cp', 'client', udpClientCommand(`${nodeAddress(1)}:${NODE_PORT}`, 40001));
    await eventually(async () => expect(await lab.daemonLog('client')).toContain(host));
  }, 2 * SLOW);

  it('finds it healthy', { timeout: SLOW }, async () => {
    const result = await diagnose();
    expectHealthy(result);
    expect(result.report.proxies).toMatchObject([{ nodes: ['node-1'], mode: 'ipvs', version: '1.34.3' }]);
  });

  it('finds a stale real server, and the UDP flow that the IPVS table pins to it', { timeout: SLOW }, async () => {
    await lab.stopProxy(1);
    await lab.apply([dnsSlice('10.244.2.54')]);
    const { exitCode, report } = await diagnose('--settle', '1s');
    expect(exitCode).toBe(1);
    expect(blamed(errorsOf(report, 'rules-'))).toEqual({ services: ['default/dns'], nodes: ['node-1'] });
    expect(errorsOf(report, 'conntrack-ipvs-pinned')).toMatchObject([
      { services: ['default/dns'], nodes: ['node-1'], summary: expect.stringContaining(`${backend}:5353`) },
    ]);
  });

  // The limit belongs to the whole kernel, so only a virtual machine's may be changed.
  it('finds a conntrack table that is nearly full, until the suggested fix', { timeout: SLOW }, async () => {
    const findings = async () => {
      const folder = await lab.scratch();
      await lab.snapshot(folder, [1]);
      return (await runJson(['conntrack', '--from', folder, '--only', 'conntrack-table-full'])).report.findings;
    };
    await lab.on(1, 'bash', [
      '-ec',
      `sysctl -qw net.netfilter.nf_conntrack_udp_timeout=600
      for port in {1..500}; do echo >/dev/udp/${nodeAddress(2)}/$port; done
      sysctl -qw net.netfilter.nf_conntrack_max=$(($(sysctl -n net.netfilter.nf_conntrack_count) * 10 / 9))`,
    ]);
    const [finding] = await findings();
    expect(finding).toMatchObject({ severity: 'warning', nodes: ['node-1'] });
    await lab.sh(1, finding.next[0].command);
    expect(await findings()).toEqual([]);
  });
});
