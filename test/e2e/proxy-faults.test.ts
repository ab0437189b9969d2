// Faults of kube-proxy, caused for real and diagnosed from one reading saved with plain commands.
import { cp, readdir, rm, symlink, writeFile } from 'node:fs/promises';
import { afterEach, beforeAll, expect, it } from 'vitest';
import { expectToHeadRules, fixOf, ownCodes, soleFinding } from '../analysis/proxy/findings.ts';
import { runJson } from '../support/cli.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { DNS_PORT, endpointSlice, eventually, service } from '../support/lab/index.ts';

describeCluster('faults of kube-proxy', () => {
  const lab = useLab();
  const web = (...addresses) => endpointSlice('web', addresses);
  const dns = (...addresses) => endpointSlice('dns', addresses, { ports: [DNS_PORT] });
  const late = endpointSlice('dns', ['10.244.2.54'], { ports: [DNS_PORT], name: 'dns-late' });
  const usualSlices = [web('10.244.1.80', '10.244.2.80'), dns('10.244.2.53')];

  async function diagnose({ log = true, nodes = [1] } = {}) {
    const dir = await lab.scratch();
    await lab.snapshot(dir, nodes);
    if (log) await writeFile(`${dir}/nodes/node-1/kube-proxy.log`, await lab.daemonLog('proxy-1'));
    return (await runJson(['diagnose', '--from', dir])).report;
  }

  const waitForLog = (pattern) => eventually(async () => pattern.test(await lab.daemonLog('proxy-1')));

  async function metric(name) {
    const { stdout } = await lab.sh(1, 'curl -sf http://127.0.0.1:10249/metrics');
    return Number(
      stdout
        .split('\n')
        .find((line) => line.startsWith(name))
        ?.split(' ')[1] ?? 0,
    );
  }

  async function expectHealthy() {
    const report = await diagnose();
    expect(ownCodes(report)).toEqual([]);
    expect(report.status).toBe('healthy');
  }

  beforeAll(async () => {
    await lab.addHost(1);
    await lab.addHost(2);
    await lab.addHost(3);
    await lab.apply([
      service('web', { type: 'NodePort', externalTrafficPolicy: 'Local', sessionAffinity: 'ClientIP' }),
      service('dns', { clusterIP: '10.96.0.53', ports: [DNS_PORT] }),
      ...usualSlices,
    ]);
  });

  afterEach(async () => {
    await lab.stopProxy(1);
    await lab.sh(1, 'nft flush ruleset');
    await lab.delete([late]);
    await lab.apply(usualSlices);
  });

  it('finds a node on which kube-proxy never ran', async () => {
    const report = await diagnose({ log: false });
    expectToHeadRules(report, soleFinding(report, 'proxy-absent', { severity: 'error', nodes: ['node-1'] }));
  });

  it('finds a wrong node name, a wrong pod range and a node port range that matches nothing', async () => {
    const flags = ['--hostname-override=node-2', '--nodeport-addresses=192.0.2.0/24'];
    await lab.startProxy(1, { flags, clusterCidr: '10.32.0.0/16' });
    const { findings } = await diagnose();
    const found = (code) => findings.find((finding) => finding.code === code);
    expect(found('proxy-wrong-node-name')).toMatchObject({ severity: 'error' });
    expect(found('proxy-wrong-node-name').services).toContain('default/web');
    expect(found('proxy-no-node-port-address')).toMatchObject({ severity: 'error', services: ['default/web'] });
    expect(found('proxy-cluster-cidr-mismatch').evidence.join()).toContain('10.244.1.80');

    const right = ['--hostname-override=NODE-1', '--nodeport-addresses=198.18.0.0/24'];
    await lab.startProxy(1, { flags: right });
    await expectHealthy();
  });

  it('tells a wrong node name from the rules alone', async () => {
    await lab.startProxy(1, { mode: 'nftables', flags: ['--hostname-override=node-3'] });
    await lab.stopProxy(1);
    const report = await diagnose({ log: false });
    expectToHeadRules(report, soleFinding(report, 'proxy-wrong-node-name', { services: ['default/web'] }));
  });

  it('names the foreign jump that fails every sync, and is quiet once the fix has let one through', async () => {
    await lab.startProxy(1);
    const { stdout } = await lab.sh(1, "iptables-nft -t nat -S | grep 'to-destination 10.244.2.53'");
    await lab.sh(1, `iptables-nft -t nat -N MINE; iptables-nft -t nat -A MINE -j ${stdout.split(' ')[1]}`);
    await lab.apply([dns('10.244.2.54')]);
    await waitForLog(/Sync failed/);
    const report = await diagnose();
    const finding = soleFinding(report, 'proxy-sync-failing', { severity: 'error', services: ['default/dns'] });
    expect(finding.summary).toContain('chain MINE');
    expectToHeadRules(report, finding);
    soleFinding(await diagnose({ log: false }), 'proxy-sync-failing', { severity: 'error' });

    await lab.sh(1, fixOf(finding).command);
    await lab.waitForSync([1]);
    await expectHealthy();
  });

  it('names the missing extension, and the Service that needs it', async () => {
    const [installed] = (await lab.sh('cp', 'ls -d /usr/lib/*/xtables')).stdout.split('\n');
    const folder = await lab.scratch();
    for (const file of await readdir(installed)) await symlink(`${installed}/${file}`, `${folder}/${file}`);
    await rm(`${folder}/libxt_recent.so`);
    await lab.startProxy(1, { env: { XTABLES_LIBDIR: folder }, wait: false });
    await waitForLog(/Sync failed/);
    const finding = soleFinding(await diagnose(), 'proxy-sync-failing', { severity: 'error' });
    expect(finding.summary).toContain('lacks kernel module xt_recent, which the session affinity of default/web needs');
    expect(fixOf(finding)).toMatchObject({ command: 'modprobe xt_recent', node: 'node-1' });

    await cp(`${installed}/libxt_recent.so`, `${folder}/libxt_recent.so`);
    await lab.waitForSync([1]);
    await expectHealthy();
  });

  it('tells a silently dead watch from a refused one, and from a token that is rejected', async () => {
    const kubeconfig = await lab.serviceAccountKubeconfig('proxy', { clusterRole: 'system:node-proxier' });
    await lab.startProxy(1, { flags: [`--kubeconfig=${kubeconfig}`] });
    await lab.delete([{ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'proxy' } }]);
    const filter = (rule) =>
      lab.sh(
        1,
        `nft 'add table inet cut; delete table inet cut; table inet cut { chain out { type filter hook output priority 0; ${rule} }; }'`,
      );
    await lab.sh(1, "nft 'table inet deaf { chain in { type filter hook input priority 0; tcp sport 6443 drop; }; }'");
    const heard = await metric('kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds');
    // The API's times are whole seconds, and the check allows one more for the clocks.
    await eventually(() => Date.now() / 1000 > heard + 2.1);
    await lab.delete([dns()]);
    await lab.create([late]);
    const deaf = await diagnose();
    const stuck = soleFinding(deaf, 'proxy-stuck', { severity: 'error', services: ['default/dns'] });
    // The rule that silences the watch also drops the replies of the API server's own Service.
    const isTheDrop = ({ code }) => code === 'rules-dropped';
    expect(deaf.findings.filter(isTheDrop)).toMatchObject([{ services: ['default/kubernetes'] }]);
    expectToHeadRules({ findings: deaf.findings.filter((finding) => !isTheDrop(finding)) }, stuck);

    await filter('tcp dport 6443 reject with tcp reset;');
    await lab.sh(1, 'nft delete table inet deaf');
    await eventually(async () => (await metric('rest_client_requests_total{code="<error>"')) > 0);
    await lab.delete([late]);
    await lab.apply([dns('10.244.2.55')]);
    const refused = soleFinding(await diagnose({ log: false }), 'proxy-api-failing');
    expect(refused.summary).toContain('cannot reach');

    // The API server remembers a good token for ten seconds.
    await eventually(async () => {
      const args = ['--kubeconfig', kubeconfig, 'get', '--raw', '/api/v1/services'];
      return (await lab.on('cp', 'kubectl', args, { reject: false })).exitCode !== 0;
    });
    await filter('');
    await waitForLog(/Unauthorized/);
    expect(soleFinding(await diagnose(), 'proxy-api-failing').summary).toContain('Unauthorized');
  });

  it('calls a change that waits out minSyncPeriod lag', async () => {
    await lab.startProxy(1, { flags: ['--iptables-min-sync-period=10m', '--iptables-sync-period=10m'], wait: false });
    await eventually(
      async () => (await metric('kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"')) > 0,
    );
    await lab.apply([dns('10.244.2.54')]);
    await eventually(async () => (await metric('kubeproxy_sync_proxy_rules_endpoint_changes_pending')) > 0);
    const report = await diagnose();
    const finding = soleFinding(report, 'proxy-lagging', { services: ['default/dns'] });
    expect(finding.evidence).toContain('minSyncPeriod is 10 minutes');
    expectToHeadRules(report, finding);
  });

  it('names the upstream bug behind a stale flow, and the release that fixes it', async () => {
    await lab.startProxy(1);
    await lab.sh(1, 'sysctl -w net.netfilter.nf_conntrack_udp_timeout=600');
    await lab.send(1, '10.96.0.53:53', { protocol: 'udp', sourcePort: 40001, patience: 0.1 });
    await lab.apply([dns()]);
    await lab.waitForSync([1]);
    const report = await diagnose();
    const bug = soleFinding(report, 'proxy-known-bug', { services: ['default/dns'] });
    expect(bug.summary).toMatch(/1\.34\.3 .*no serving endpoint.*fixed in 1\.37/);
    expect(report.findings.find(({ code }) => code === 'conntrack-stale-udp').causedBy).toBe(bug.id);
    await lab.sh(1, 'conntrack -D -p udp --sport 40001');
  });

  it('notes one node whose settings are unlike the rest', async () => {
    await lab.startProxy(2, { wait: false });
    await lab.startProxy(3, { wait: false });
    await lab.startProxy(1, { flags: ['--masquerade-all'], wait: false });
    await lab.waitForSync([1, 2, 3]);
    const report = await diagnose({ nodes: [1, 2, 3] });
    expect(soleFinding(report, 'proxy-unlike-peers', { severity: 'info', nodes: ['node-1'] }).summary).toContain(
      'masqueradeAll',
    );
    expect(report.status).toBe('healthy');
    await lab.stopProxy(2);
    await lab.stopProxy(3);
  });

  // Last, since it leaves rules in the legacy backend.
  it('finds a sync loop that hangs while the process still answers', async () => {
    const lock = `${await lab.scratch()}/lock`;
    await lab.startProxy(1, { backend: 'legacy', env: { XTABLES_LOCKFILE: lock } });
    // Opening a named pipe blocks, and with it the next iptables-restore.
    await lab.sh(1, `mkfifo ${lock}.pipe; mv ${lock}.pipe ${lock}`);
    const synced = await metric('kubeproxy_sync_proxy_rules_last_timestamp_seconds');
    let host = 100;
    await eventually(
      async () => {
        await lab.apply([dns(`10.244.2.${100 + (host++ % 100)}`)]);
        return (await metric('kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds')) > synced + 3;
      },
      { interval: 500 },
    );
    const finding = await eventually(async () => {
      await lab.apply([dns(`10.244.2.${100 + (host++ % 100)}`)]);
      return soleFinding(await diagnose(), 'proxy-hung', { severity: 'error', services: ['default/dns'] });
    });
    expect(finding.summary).toContain('sync loop');
  });
});
