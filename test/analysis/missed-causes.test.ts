// Causes that lie behind a plainer symptom. Each has a recording of the real fault, or an edited sample.
import { describe, expect, it } from 'vitest';
import { loadEvidence } from '../../src/evidence/files/index.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { fixture } from '../support/cli.ts';
import {
  adding,
  diagnoseSample,
  podObject,
  proxyPod,
  readFixture,
  replace,
  SAMPLE_TIME,
} from '../support/proxy-evidence.ts';

const fault = async (name, options) => diagnose(await loadEvidence([fixture(`faults/${name}.tar.gz`)]), options);
const withCode = (report, wanted) => report.findings.filter(({ code }) => code === wanted);
const named = (items, kind, name) => items.find((item) => item.kind === kind && item.metadata.name === name);

describe('a kube-proxy that cannot write', () => {
  it('is found by the log of its last run, just after a restart', async () => {
    const [finding] = withCode(await fault('just-restarted', { nodes: ['node-1'] }), 'proxy-sync-failing');
    expect(finding.evidence.join('\n')).toMatch(/last run ended.*unknown option "--xor-mark"/s);
    expect(finding.next[0].command).toBe('modprobe xt_mark');
  });

  const lastRun = { 'kube-proxy-previous.log': readFixture('proxy/no-recent-1.24.3.log') };
  it('is not blamed for its last run once the new one syncs', async () => {
    const objects = adding(proxyPod({ containerStatus: { restartCount: 1 } }));
    expect(withCode(await diagnoseSample({ edits: lastRun, objects }), 'proxy-sync-failing')).toEqual([]);
  });

  it('is the cause of a crash loop that its liveness probe makes', async () => {
    const containerStatus = {
      restartCount: 5,
      state: { waiting: { reason: 'CrashLoopBackOff' } },
      lastState: { terminated: { reason: 'Error', exitCode: 2 } },
    };
    const edits = { ...lastRun, 'metrics.txt': '', 'configz.json': null };
    const report = await diagnoseSample({ edits, objects: adding(proxyPod({ containerStatus })) });
    expect(withCode(report, 'proxy-sync-failing')).toMatchObject([{ summary: expect.stringContaining('xt_recent') }]);
  });

  it('has its crashing nft named, with the table', async () => {
    const report = await fault('nft-crashes', { targets: ['shop/web'], client: 'shop/client' });
    expect(withCode(report, 'proxy-sync-failing')[0].summary).toMatch(/nft crashes.*inet host/);
  });
});

describe('rules that are not there', () => {
  it('are not "flushed" when kube-proxy never wrote them', async () => {
    const report = await fault('nft-crashes', { targets: ['shop/web'], nodes: ['node-1'], areas: ['rules'] });
    expect(report.findings.filter(({ severity }) => severity === 'error')).toMatchObject([{ code: 'rules-missing' }]);
  });
});

it('the leftovers of iptables mode on an IPVS node are named, with the command that removes them', async () => {
  const report = await fault('left-by-iptables-mode', { targets: ['shop/sw'], nodes: ['node-3'] });
  const [finding] = report.findings;
  expect(finding).toMatchObject({
    code: 'rules-two-sets',
    severity: 'error',
    summary: expect.stringContaining('left over from iptables mode'),
  });
  expect(finding.next[0].command).toMatch(/^iptables(-nft|-legacy)? -t filter -F KUBE-EXTERNAL-SERVICES$/);
});

describe('a hostPort', () => {
  const PORTMAP = readFixture('foreign/portmap.rules').replace('10.244.1.40', '10.244.1.81');
  const holder = (spec = {}) =>
    adding(
      podObject('shop/cart-0', {
        spec: { containers: [{ name: 'main', ports: [{ containerPort: 9100, hostPort: 9100 }] }], ...spec },
        status: { podIP: '10.244.1.81' },
        metadata: { ownerReferences: [{ kind: 'StatefulSet', name: 'cart' }] },
      }),
    );
  const found = async (legacy, { objects = holder(), ...options } = {}) => {
    const report = await diagnoseSample(
      { edits: { 'iptables-legacy-save.txt': legacy }, objects },
      { areas: ['rules'], ...options },
    );
    return report.findings.filter(({ code }) => code.startsWith('rules-host-port'));
  };
  const missing = { code: 'rules-host-port-missing', severity: 'error' };

  it('with its rule is no finding, nor one on the host network', async () => {
    expect(await found(PORTMAP)).toEqual([]);
    expect(await found('', { objects: holder({ hostNetwork: true }) })).toEqual([]);
  });

  it('is missing when the rule, or the jump to it, was flushed', async () => {
    expect(await found('')).toMatchObject([{ ...missing, next: [{ command: 'kubectl -n shop delete pod cart-0' }] }]);
    expect(await found(PORTMAP.replace(/^-A PREROUTING.*\n/m, ''))).toMatchObject([missing]);
  });

  it("shows its faults for the Pod's Service as TARGET, and for no other", async () => {
    const old = '-A CNI-HOSTPORT-DNAT -p tcp -m tcp --dport 9100 -j DNAT --to-destination 10.244.1.7:9100\n';
    const twice = PORTMAP.replace('-A CNI-HOSTPORT-DNAT ', `${old}$&`);
    expect(await found('', { targets: ['shop/cart'] })).toMatchObject([{ ...missing, services: ['shop/cart'] }]);
    expect(await found(twice, { targets: ['shop/cart'] })).toMatchObject([
      { code: 'rules-host-port-duplicate', severity: 'error' },
    ]);
    expect(await found('', { targets: ['shop/dns'] })).toEqual([]);
  });
});

describe('an older kube-proxy', () => {
  it("refuses what arrives for the node's only Pod while it terminates", async () => {
    const options = { targets: ['shop/roll'], nodes: ['node-1'] };
    expect((await fault('only-local-pod-terminating', options)).findings).toMatchObject([
      { code: 'service-terminating-endpoints-unused', severity: 'warning' },
    ]);
  });

  const hinted = (annotations) => (items) => {
    named(items, 'Service', 'web').metadata.annotations = annotations;
    for (const node of items.filter(({ kind }) => kind === 'Node'))
      node.metadata.labels['topology.kubernetes.io/zone'] = node.metadata.name;
    for (const each of named(items, 'EndpointSlice', 'web-v4').endpoints)
      each.hints = { forZones: [{ name: each.nodeName }] };
  };
  const MODE = { 'service.kubernetes.io/topology-mode': 'Auto' };
  it.each([
    ['1.26.3', MODE, 1],
    ['1.27.3', MODE, 0],
    ['1.30.3', {}, 1],
    ['1.31.3', {}, 0],
  ])('%s with the annotations %j ignores hints in %i finding', async (version, annotations, count) => {
    const edits = { 'metrics.txt': replace(/git_version="v[^"]*"/, `git_version="v${version}"`) };
    const report = await diagnoseSample(
      { node: 'node-2', edits, objects: hinted(annotations) },
      { targets: ['shop/web'], areas: ['service'] },
    );
    expect(withCode(report, 'service-hints-ignored')).toHaveLength(count);
  });
});

it.each([
  [{ waiting: { reason: 'ImagePullBackOff' } }, {}, /Correct the image/],
  [{ waiting: { reason: 'CrashLoopBackOff' } }, { terminated: { reason: 'OOMKilled', exitCode: 137 } }, /memory limit/],
])('a Pod in the state %j gets its remedy first', async (state, lastState, why) => {
  const objects = (items) => {
    named(items, 'Service', 'cart').spec.selector = { app: 'cart' };
    Object.assign(named(items, 'EndpointSlice', 'cart'), { endpoints: [] });
    const status = { containerStatuses: [{ name: 'main', ready: false, restartCount: 3, state, lastState }] };
    const metadata = { ownerReferences: [{ kind: 'StatefulSet', name: 'cart' }] };
    items.push(podObject('shop/cart-0', { labels: { app: 'cart' }, status, metadata }));
  };
  const report = await diagnoseSample({ objects }, { targets: ['shop/cart'], areas: ['endpoints'] });
  expect(report.findings[0].next[0]).toMatchObject({
    why: expect.stringMatching(why),
    command: 'kubectl -n shop edit statefulset/cart',
  });
});

it('blames a Pod that does not start on the event that stops it, not on a newer harmless one', async () => {
  const warning = (reason, second) => ({
    kind: 'Event',
    metadata: { namespace: 'shop', name: reason },
    involvedObject: { kind: 'Pod', namespace: 'shop', name: 'cart-0' },
    type: 'Warning',
    reason,
    lastTimestamp: `2026-01-01T00:00:0${second}Z`,
  });
  const objects = (items) => {
    named(items, 'Service', 'cart').spec.selector = { app: 'cart' };
    Object.assign(named(items, 'EndpointSlice', 'cart'), { endpoints: [] });
    const state = { waiting: { reason: 'ContainerCreating' } };
    const status = { containerStatuses: [{ name: 'main', ready: false, state }] };
    items.push(podObject('shop/cart-0', { labels: { app: 'cart' }, status }));
    items.push(warning('FailedMount', 1), warning('DNSConfigForming', 2));
  };
  const { findings } = await diagnoseSample({ objects }, { targets: ['shop/cart'], areas: ['endpoints'] });
  expect(JSON.stringify(findings[0])).toContain('FailedMount');
  expect(JSON.stringify(findings[0])).not.toContain('DNSConfigForming');
});

describe('a lost update', () => {
  const changedNow = (object) => {
    object.metadata.managedFields = [{ time: new Date(SAMPLE_TIME - 120_000).toISOString() }];
    return object;
  };
  /** The samples' own metrics, from a kube-proxy that started an hour ago. */
  const edits = {
    'metrics.txt': replace(
      /^process_start_time_seconds .*/m,
      `process_start_time_seconds ${SAMPLE_TIME / 1000 - 3600}`,
    ),
  };
  const cart = (items) => changedNow(named(items, 'EndpointSlice', 'cart'));
  const CHANGES = {
    'a backend that moved': (items) => (cart(items).endpoints[0].addresses = ['10.244.1.82']),
    'a backend that was added': (items) => cart(items).endpoints.push({ addresses: ['10.244.2.82'] }),
    'the last backend that left': (items) => (cart(items).endpoints = []),
    'a port that changed': (items) => (changedNow(named(items, 'Service', 'cart')).spec.ports[0].port = 8088),
  };

  describe.each(['node-1', 'node-2'])('on %s', (node) => {
    it.each(Object.keys(CHANGES))('of %s heads the wrong rules', async (change) => {
      const report = await diagnoseSample({ node, edits, objects: CHANGES[change] }, { areas: ['rules', 'proxy'] });
      const [cause, ...effects] = report.findings.filter(({ severity }) => severity === 'error');
      expect(cause).toMatchObject({ code: 'proxy-lost-update', services: ['shop/cart'] });
      expect(effects.map(({ causedBy }) => causedBy)).toContain(cause.id);
    });
  });

  it('is not claimed for a rule that someone deleted', async () => {
    const withoutRule = replace(/^-A KUBE-SVC-.*"shop\/web:http -> .*--probability.*\n/m, '');
    const objects = (items) => changedNow(named(items, 'EndpointSlice', 'web-v4'));
    const report = await diagnoseSample({ edits: { ...edits, 'iptables-nft-save.txt': withoutRule }, objects });
    expect(withCode(report, 'rules-missing-backend')).toHaveLength(1);
    expect(withCode(report, 'proxy-lost-update')).toEqual([]);
  });
});

describe('stale flows', () => {
  it('are an error when kube-proxy logged that it could not delete them, and no known bug', async () => {
    const report = await fault('deletion-failed-in-log', { targets: ['shop/dns'], nodes: ['node-1'] });
    expect(withCode(report, 'conntrack-stale-udp')).toMatchObject([
      {
        severity: 'error',
        evidence: expect.arrayContaining([expect.stringContaining('Failed to delete endpoint connections')]),
      },
    ]);
    expect(withCode(report, 'proxy-known-bug')).toEqual([]);
  });

  it("are not explained by the failed deletion of another endpoint's", async () => {
    const flow =
      'udp 17 29 src=10.244.1.7 dst=10.96.0.53 sport=4 dport=53 src=10.244.2.99 dst=10.244.1.7 sport=5353 dport=4 use=1\n';
    const summaryWith = async (peer) => {
      const line = `E1225 08:00:00.000000 1 proxier.go:1] "Failed to delete endpoint connections" err="error deleting conntrack entries for UDP peer {10.96.0.53, ${peer}}" servicePortName="shop/dns:dns"\n`;
      const report = await diagnoseSample({ edits: { 'conntrack.txt': flow, 'kube-proxy.log': line } });
      return withCode(report, 'conntrack-stale-udp')[0].summary;
    };
    expect(await summaryWith('10.244.2.99')).toContain('failed to delete');
    expect(await summaryWith('10.244.2.98')).not.toContain('failed to delete');
  });

  it('of a Service whose Pods left come with the command that deletes them, and no blame on the selector', async () => {
    const report = await fault('stale-flow-comes-second', { targets: ['shop/statsd'], client: 'shop/sender' });
    expect(withCode(report, 'service-selector-no-match')).toEqual([]);
    expect(withCode(report, 'endpoints-none')[0].summary).toContain('its Pods are gone');
    expect(withCode(report, 'proxy-known-bug')[0].next[0].command).toMatch(/conntrack shop\/statsd .*--delete$/);
  });

  it('that IPVS pins are one finding', async () => {
    const report = await diagnoseSample({ sample: 'frozen', node: 'node-3' }, { areas: ['conntrack'] });
    expect(report.findings.map(({ code }) => code)).toEqual(['conntrack-ipvs-pinned']);
  });
});
