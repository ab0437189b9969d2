import { describe, expect, it } from 'vitest';
import {
  adding,
  configMap,
  diagnoseReadings,
  diagnoseSample,
  podObject,
  proxyPod,
  readFixture,
  replace,
  SAMPLE_TIME,
} from '../../support/proxy-evidence.ts';
import { expectToHeadRules, fixOf, ownCodes, soleFinding } from './findings.ts';

const SYNC = 'kubeproxy_sync_proxy_rules';
const NOW = SAMPLE_TIME / 1000;
const SILENT = { 'configz.json': null, 'metrics.txt': '' };
const NO_RULES = {
  ...SILENT,
  'iptables-nft-save.txt': '',
  'ip6tables-nft-save.txt': '',
  'nft-list-ruleset.txt': '',
  'conntrack.txt': '',
};

/** Times are seconds before the reading. */
function metrics({ queued = 60, synced = 59, family = '{ip_family="IPv4"}', version = '1.34.3', more = [] }) {
  const lines = [
    `${SYNC}_last_queued_timestamp_seconds${family} ${NOW - queued}`,
    `${SYNC}_last_timestamp_seconds${family} ${NOW - synced}`,
    `kubernetes_build_info{git_version="v${version}"} 1`,
  ];
  return { 'metrics.txt': `${[...lines, ...more].join('\n')}\n` };
}

const logged = (level, secondsAgo, message) => {
  const [, month, day, time] = /-(\d\d)-(\d\d)T(.*)Z/.exec(new Date(SAMPLE_TIME - secondsAgo * 1000).toISOString());
  return `${level}${month}${day} ${time}000       1 proxier.go:1] ${message}\n`;
};
const log = (...entries) => ({ 'kube-proxy.log': entries.join('') });
const restoreError = (secondsAgo, text) =>
  logged('E', secondsAgo, `"Failed to execute iptables-restore" err=<\n\t${text}\n >`);
const FAILED_ONCE = [`${SYNC}_iptables_restore_failures_total{ip_family="IPv4"} 1`];

/** shop/cart's rules send it to an endpoint that has moved, with no time on the change. */
const moveCart = (items) => {
  items.find(({ kind, metadata }) => kind === 'EndpointSlice' && metadata.name === 'cart').endpoints[0].addresses = [
    '10.244.1.82',
  ];
};
const justHeard = { queued: -3600, synced: -3601 };

describe('quiet', () => {
  it.each(['node-1', 'node-2', 'node-3'])('on healthy %s, with metrics and without', async (node) => {
    expect(ownCodes(await diagnoseSample({ node }))).toEqual([]);
    expect(ownCodes(await diagnoseSample({ node, edits: SILENT }))).toEqual([]);
    expect(ownCodes(await diagnoseSample({ node, sample: 'frozen' }))).toEqual([]);
  });

  it.each([
    ['an old last sync with nothing queued', metrics({ queued: 3000, synced: 2999 })],
    [
      'a change that was queued a moment ago',
      metrics({ queued: 0.1, synced: 0.8, more: [`${SYNC}_endpoint_changes_pending 1`, ...FAILED_ONCE] }),
    ],
    [
      'a failure followed by a success',
      { ...metrics({ more: FAILED_ONCE }), ...log(restoreError(70, 'exit status 4')) },
    ],
    [
      'unused chains that nftables could not delete',
      log(logged('E', 1, '"Unable to delete stale chains; will retry later" err="busy"')),
    ],
    [
      'an API outage that is over',
      {
        ...metrics({ more: ['rest_client_requests_total{code="<error>",method="GET"} 90'] }),
        ...log(logged('E', 900, 'Failed to watch *v1.Service: Unauthorized')),
      },
    ],
  ])('on %s', async (_case, edits) => {
    expect(ownCodes(await diagnoseSample({ edits }))).toEqual([]);
  });

  it.each([
    ['with its sync running', []],
    ['before its sync began', [`${SYNC}_endpoint_changes_pending 1`]],
    ['with a failure long ago', FAILED_ONCE],
  ])('on one reading of a change after an idle spell, %s', async (_case, more) => {
    const reading = { edits: metrics({ queued: 0.01, synced: 1800, more }) };
    for (const report of [await diagnoseSample(reading), await diagnoseReadings(reading)]) {
      expect(report).toMatchObject({ status: 'healthy', findings: [] });
      expect(report.coverage.find(({ check }) => check === 'proxy')).toMatchObject({
        state: 'not-checked',
        reasonCode: 'sync-pending',
      });
    }
  });

  it('on metrics that are cut before or within the time of the last sync', async () => {
    const whole = `${FAILED_ONCE}\n${readFixture('samples/healthy/nodes/node-1/metrics.txt')}`;
    const line = whole.indexOf(`${SYNC}_last_timestamp_seconds`);
    for (const end of [line, whole.indexOf('e+09', line)]) {
      const edits = { 'metrics.txt': whole.slice(0, end) };
      expect(ownCodes(await diagnoseSample({ edits }))).toEqual([]);
      expect(ownCodes(await diagnoseSample({ edits, objects: moveCart }))).toEqual([]);
    }
  });

  it('on wrong rules that a working kube-proxy did not cause', async () => {
    const edits = { ...metrics({ ...justHeard, more: FAILED_ONCE }), ...log(restoreError(70, 'exit status 4')) };
    const report = await diagnoseSample({ edits, objects: moveCart });
    expect(report.status).toBe('problems');
    expect(ownCodes(report)).toEqual([]);
  });

  it('on a backlog that the next reading shows to be moving', async () => {
    const report = await diagnoseReadings(
      { edits: metrics({ queued: 0, synced: 900 }) },
      { edits: metrics({ queued: -5, synced: -1 }) },
    );
    expect(report.readings).toBe(2);
    expect(ownCodes(report)).toEqual([]);
  });
});

describe('a kube-proxy that is behind', () => {
  it('is hung, with its rules still right, once a second reading shows the same change waiting', async () => {
    const reading = { edits: metrics({ queued: 1, synced: 600 }) };
    const report = await diagnoseReadings(reading, reading, reading);
    soleFinding(report, 'proxy-hung', { severity: 'warning', services: [], confirmed: true });
    expect(report.readings).toBe(2);
  });

  it("is hung in one reading when the other family's loop has run long after the change", async () => {
    const withIpv6At = (ago) => {
      const more = ['queued_timestamp', 'timestamp'].map(
        (name) => `${SYNC}_last_${name}_seconds{ip_family="IPv6"} ${NOW - ago}`,
      );
      return diagnoseSample({ edits: metrics({ queued: 100, synced: 600, more }) });
    };
    soleFinding(await withIpv6At(10), 'proxy-hung', { severity: 'warning' });
    expect(ownCodes(await withIpv6At(99.9))).toEqual([]);
  });

  it('is hung when the queue is far ahead of the last sync and rules are wrong', async () => {
    const edits = metrics({ queued: 1, synced: 600 });
    const report = await diagnoseSample({ sample: 'frozen', edits });
    const finding = soleFinding(report, 'proxy-hung', { severity: 'error', services: ['shop/cart', 'shop/dns'] });
    expectToHeadRules(report, finding);
    expect(report.findings.find(({ code }) => code === 'conntrack-stale-udp').causedBy).toBeDefined();
  });

  it('is lagging when its syncs are that slow', async () => {
    const more = [`${SYNC}_duration_seconds_sum 1920`, `${SYNC}_duration_seconds_count 2`];
    const report = await diagnoseSample({ edits: metrics({ queued: 1, synced: 600, more }), objects: moveCart });
    expect(soleFinding(report, 'proxy-lagging').evidence).toContain('a sync takes 16 minutes on average');
  });

  it('is lagging with nothing queued only when it has been slow for many syncs', async () => {
    const slowFor = (syncs) =>
      diagnoseSample({
        edits: metrics({
          more: [`${SYNC}_duration_seconds_sum ${200 * syncs}`, `${SYNC}_duration_seconds_count ${syncs}`],
        }),
      });
    soleFinding(await slowFor(50), 'proxy-lagging', { severity: 'warning' });
    expect(ownCodes(await slowFor(2))).toEqual([]);
  });

  it('is believed when its health port says so, unless the node is being removed', async () => {
    const answering = (body) => {
      const text = JSON.stringify([
        { port: 10256, path: '/healthz', result: { status: 503, body: JSON.stringify(body) } },
      ]);
      const reading = { outputs: [{ name: 'healthz', kind: 'healthz', text }] };
      return diagnoseReadings(reading, reading);
    };
    soleFinding(await answering({ healthy: false, nodeEligible: true }), 'proxy-hung', { confirmed: true });
    expect(ownCodes(await answering({ healthy: true, nodeEligible: false }))).toEqual([]);
  });

  it('is cut off when API errors go on, before any rule is wrong', async () => {
    const error = (ago) =>
      logged('E', ago, '"Failed to watch" err="failed to list *v1.EndpointSlice: endpointslices is forbidden"');
    const reading = { edits: { ...metrics({}), ...log(error(50), error(30), error(2)) } };
    expect(
      soleFinding(await diagnoseReadings(reading, reading), 'proxy-api-failing', { severity: 'warning' }).summary,
    ).toContain('forbids');
  });
});

describe('a failing sync', () => {
  const failingWith = (entry, node = 'node-1') =>
    diagnoseSample({ node, edits: { ...metrics({ queued: 5, synced: 300, more: FAILED_ONCE }), ...log(entry) } });
  const nftError = (command, marked) => {
    const carets = `${' '.repeat(command.indexOf(marked))}${'^'.repeat(marked.length)}`;
    return logged(
      'E',
      4,
      `"nftables sync failed" err=<\n\t/dev/stdin:9:1-9: Error: Could not process rule: No such file or directory\n\t${command}\n\t${carets}\n >`,
    );
  };

  it.each([
    ['xt_mark', restoreError(4, 'exit status 2: ip6tables-restore v1.8.9 (nf_tables): unknown option "--xor-mark"')],
    [
      'xt_nfacct',
      restoreError(4, 'exit status 4: Warning: Extension nfacct revision 0 not supported, missing kernel module?'),
    ],
    ['nft_fib_ipv4', nftError('add rule ip kube-proxy services fib daddr type local accept', 'fib daddr type')],
  ])('names the module %s', async (module, entry) => {
    expect(fixOf(soleFinding(await failingWith(entry), 'proxy-sync-failing')).command).toBe(`modprobe ${module}`);
  });

  it.each([
    ['an address', restoreError(4, "exit status 2: iptables-restore v1.8.9: host/network `fd00:96::80' not found")],
    [
      'a chain',
      restoreError(4, 'line 9: RULE_APPEND failed (Invalid argument): rule in chain KUBE-SVC-67NZLRHBNDSAWJRO'),
    ],
    [
      'an nft command',
      nftError('add rule ip kube-proxy service-KHN6ECMT-shop/web/tcp/http ip saddr @lost drop', '@lost'),
    ],
  ])('finds the Service by %s', async (_clue, entry) => {
    soleFinding(await failingWith(entry), 'proxy-sync-failing', { services: ['shop/web'] });
  });

  it('quotes a real nftables error', async () => {
    const edits = { ...SILENT, 'kube-proxy.log': readFixture('proxy/nftables-failing-1.34.3.log') };
    const finding = soleFinding(
      await diagnoseSample({ node: 'node-2', edits, objects: moveCart }),
      'proxy-sync-failing',
    );
    expect(finding.evidence.join('\n')).toContain('Error: datatype mismatch');
  });

  it.each([
    ['as klog writes it', (text) => text],
    ["with a runtime's prefixes", (text) => text.replace(/^(?=.)/gm, '2026-12-25T08:59:30.123456789Z stderr F ')],
    [
      'as JSON',
      () =>
        `${JSON.stringify({ ts: SAMPLE_TIME, caller: 'iptables/proxier.go:1', msg: 'Failed to execute iptables-restore', err: "exit status 2: Couldn't load match `recent'\n" })}\n`,
    ],
  ])('reads the log %s, with no metrics', async (_form, dress) => {
    const edits = { ...SILENT, 'kube-proxy.log': dress(readFixture('proxy/no-recent-1.24.3.log')) };
    expect(soleFinding(await diagnoseSample({ edits, objects: moveCart }), 'proxy-sync-failing').summary).toContain(
      'xt_recent',
    );
  });

  it('is not taken for an absent kube-proxy when it never wrote a rule', async () => {
    const edits = { ...NO_RULES, ...log(restoreError(4, "exit status 2: Couldn't load match `recent'")) };
    const report = await diagnoseSample({ edits });
    expectToHeadRules(report, soleFinding(report, 'proxy-sync-failing', { severity: 'error' }));
  });

  it('is found in the log when only periodic syncs fail, which queue nothing', async () => {
    const failingAt = (...times) =>
      diagnoseSample({ edits: { ...metrics({}), ...log(...times.map((ago) => restoreError(ago, 'exit status 4'))) } });
    soleFinding(await failingAt(31, 1), 'proxy-sync-failing', { severity: 'warning' });
    expect(ownCodes(await failingAt(70, 1))).toEqual([]);
  });

  it("sees through the other family's successes where metrics do not tell the two apart", async () => {
    const withFailures = (all, partial) => {
      const more = [
        `${SYNC}_iptables_restore_failures_total ${all}`,
        `${SYNC}_iptables_partial_restore_failures_total ${partial}`,
      ];
      return diagnoseSample({ edits: metrics({ ...justHeard, family: '', more }), objects: moveCart });
    };
    soleFinding(await withFailures(40, 1), 'proxy-sync-failing');
    expect(ownCodes(await withFailures(1, 1))).toEqual([]);
  });
});

describe('a kube-proxy that is not there', () => {
  it('is absent where its DaemonSet has no pod, once rules are wrong', async () => {
    const elsewhere = adding(proxyPod({ node: 'node-2' }));
    soleFinding(await diagnoseSample({ sample: 'frozen', objects: elsewhere }), 'proxy-absent', { severity: 'error' });
    expect(ownCodes(await diagnoseSample({ edits: SILENT, objects: elsewhere }))).toEqual([]);
  });

  it('is absent when its image cannot be pulled, but not while it is starting', async () => {
    const waitingFor = (reason) =>
      diagnoseSample({
        edits: SILENT,
        objects: adding(
          proxyPod({ containerStatus: { state: { waiting: { reason } } }, status: { phase: 'Pending' } }),
        ),
      });
    expect(soleFinding(await waitingFor('ImagePullBackOff'), 'proxy-absent').summary).toContain('ImagePullBackOff');
    expect(ownCodes(await waitingFor('ContainerCreating'))).toEqual([]);
  });

  it('is crash-looping when it backs off, but not for old restarts', async () => {
    const crashed = { restartCount: 7, lastState: { terminated: { reason: 'OOMKilled', exitCode: 137 } } };
    const backingOff = proxyPod({
      containerStatus: { ...crashed, state: { waiting: { reason: 'CrashLoopBackOff' } } },
    });
    const finding = soleFinding(
      await diagnoseSample({ edits: SILENT, objects: adding(backingOff) }),
      'proxy-crash-looping',
      { severity: 'warning' },
    );
    expect(finding.summary).toContain('memory');
    expect(ownCodes(await diagnoseSample({ objects: adding(proxyPod({ containerStatus: crashed })) }))).toEqual([]);
  });

  it.each([
    ['Cilium', 'cilium-x7k2p'],
    ['OVN-Kubernetes', 'ovnkube-node-x7k2p'],
    ['GKE Dataplane V2', 'anetd-x7k2p'],
  ])('is replaced by %s only where it left no rules', async (replacement, name) => {
    const objects = adding(podObject(`kube-system/${name}`));
    const report = await diagnoseSample({ edits: NO_RULES, objects });
    soleFinding(report, 'proxy-replaced');
    expect(report).toMatchObject({ status: 'healthy', proxies: [{ replacement }] });
    expect(ownCodes(await diagnoseSample({ edits: SILENT, objects }))).toEqual([]);
  });

  it('is replaced by Cilium on the word of its chains, when no Pods were saved', async () => {
    const nat = '*nat\n:PREROUTING ACCEPT [0:0]\n:CILIUM_PRE_nat - [0:0]\n-A PREROUTING -j CILIUM_PRE_nat\nCOMMIT\n';
    soleFinding(await diagnoseSample({ edits: { ...NO_RULES, 'iptables-nft-save.txt': nat } }), 'proxy-replaced');
  });

  it.each([
    ['Calico without eBPF', [podObject('kube-system/calico-node-x7k2p')]],
    [
      'Cilium with its replacement off',
      [podObject('kube-system/cilium-x7k2p'), configMap('cilium-config', { 'kube-proxy-replacement': 'false' })],
    ],
  ])('is not replaced by %s', async (_agent, objects) => {
    soleFinding(await diagnoseSample({ edits: NO_RULES, objects: adding(...objects) }), 'proxy-absent', {
      severity: 'error',
    });
  });
});

describe('known bugs', () => {
  const withDeadTarget = (version) =>
    diagnoseSample({
      edits: {
        'metrics.txt': replace('v1.34.3', `v${version}`),
        'conntrack.txt': replace(/src=10\.244\.2\.53/g, 'src=10.244.2.99'),
      },
    });

  it.each([
    ['1.29.4', '1.29.10'],
    ['1.31.1', '1.31.2'],
  ])('names the fix for %s', async (version, fix) => {
    expect(soleFinding(await withDeadTarget(version), 'proxy-known-bug').summary).toContain(`fixed in ${fix}`);
  });

  it.each(['1.30.6', '1.31.2', '1.34.0'])('names none for the same flows on %s', async (version) => {
    const report = await withDeadTarget(version);
    expect(report.findings.map(({ code }) => code)).toContain('conntrack-stale-udp');
    expect(ownCodes(report)).not.toContain('proxy-known-bug');
  });

  const flow = (ip, port, target, targetPort) =>
    `ipv4 2 udp 17 29 src=10.244.1.7 dst=${ip} sport=41000 dport=${port} [UNREPLIED] src=${target} dst=10.244.1.7 sport=${targetPort} dport=41000 mark=0 use=1\n`;
  const named = (items, kind, name) => items.find((item) => item.kind === kind && item.metadata.name === name);
  const emptyDns = (items) => {
    for (const name of ['dns-a', 'dns-b']) named(items, 'EndpointSlice', name).endpoints = [];
  };
  /** The rules are left unread, since the sample's are those of one release and one state of the objects. */
  const withFlow = (text, version, objects) => {
    const unread = Object.keys(NO_RULES).map((name) => [name, null]);
    return diagnoseSample({
      edits: { ...Object.fromEntries(unread), ...metrics({ version }), 'conntrack.txt': text },
      objects,
    });
  };

  it.each([
    [105657, flow('10.96.0.53', 53, '10.96.0.53', 53), undefined, '1.22.3', 'fixed in 1.22.4', '1.22.4'],
    [130542, flow('10.96.0.53', 53, '10.244.1.53', 53), undefined, '1.33.4', 'fixed in 1.34', '1.34.0'],
    [141371, flow('10.96.0.99', 53, '10.244.1.99', 53), undefined, '1.34.3', 'fixed in 1.38', '1.38.0'],
    [139628, flow('10.96.0.53', 53, '10.244.1.53', 5353), emptyDns, '1.34.3', 'fixed in 1.37', '1.37.0'],
    [139628, flow('198.18.0.11', 30053, '10.244.1.53', 5353), emptyDns, '1.37.0', 'no release is known', '1.31.4'],
  ])('names #%i as the cause of its flows (%#)', async (issue, text, objects, flawed, remedy, sound) => {
    const staleIn = ({ findings }) => findings.find(({ code }) => code === 'conntrack-stale-udp');
    const report = await withFlow(text, flawed, objects);
    const bug = soleFinding(report, 'proxy-known-bug', { severity: 'warning' });
    expect(bug.summary).toContain(remedy);
    expect(bug.evidence[0]).toContain(`/issues/${issue}`);
    expect(staleIn(report).causedBy).toBe(bug.id);
    const other = await withFlow(text, sound, objects);
    expect(staleIn(other)).toBeDefined();
    expect(ownCodes(other)).toEqual([]);
  });

  it("names none for a deleted Service's flows while its rules remain", async () => {
    const objects = (items) => items.splice(items.indexOf(named(items, 'Service', 'dns')), 1);
    const report = await diagnoseSample({ objects });
    expect(report.findings.map(({ code }) => code)).toEqual(
      expect.arrayContaining(['rules-left-over', 'conntrack-stale-udp']),
    );
    expect(ownCodes(report)).toEqual([]);
  });

  it('names the address that a terminating and a ready Pod share, when the rules have lost it', async () => {
    const sharing = (items) => {
      const copy = structuredClone(named(items, 'EndpointSlice', 'dns-a'));
      copy.metadata.name = 'dns-old';
      copy.endpoints[0].conditions = { ready: false, serving: false, terminating: true };
      items.push(copy);
    };
    const lost = { 'iptables-nft-save.txt': replace(/.*shop\/dns:dns\S* -> 10.244.1.53.*\n/g, '') };
    const report = await diagnoseSample({ edits: lost, objects: sharing });
    const bug = soleFinding(report, 'proxy-known-bug', { services: ['shop/dns'] });
    expect(bug.evidence[0]).toContain('/issues/135266');
    expectToHeadRules(report, bug);
    expect(ownCodes(await diagnoseSample({ objects: sharing }))).toEqual([]);
    expect(ownCodes(await diagnoseSample({ edits: lost }))).toEqual([]);
    const fixed = await diagnoseSample({ edits: lost, objects: sharing }, { overrides: { version: '1.36.0' } });
    expect(ownCodes(fixed)).toEqual([]);
  });

  it('names the lost update for one stale Service under a working kube-proxy', async () => {
    const on = (version) => diagnoseSample({ edits: metrics({ ...justHeard, version }), objects: moveCart });
    expect(soleFinding(await on('1.29.1'), 'proxy-known-bug', { services: ['shop/cart'] }).summary).toContain('1.29.2');
    expect(ownCodes(await on('1.29.2'))).toEqual([]);
  });

  it("names nftables mode's early drop for a TARGET that it affects", async () => {
    const objects = (items) => {
      items.find(({ kind, metadata }) => kind === 'Service' && metadata.name === 'web').spec.externalIPs = [
        '192.0.2.80',
      ];
      items.find(({ metadata }) => metadata.name === 'web-v4').endpoints[1].nodeName = 'node-3';
    };
    const on = async (version, targets) =>
      ownCodes(await diagnoseSample({ node: 'node-2', objects }, { targets, overrides: { version } }));
    expect(await on('1.33.5', ['shop/web'])).toContain('proxy-known-bug');
    expect(await on('1.33.6', ['shop/web'])).not.toContain('proxy-known-bug');
    expect(await on('1.33.5', [])).not.toContain('proxy-known-bug');
  });
});
