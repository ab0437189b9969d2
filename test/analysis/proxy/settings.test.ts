import { describe, expect, it } from 'vitest';
import {
  adding,
  diagnoseReadings,
  diagnoseSample,
  podObject,
  readFixture,
  replace,
} from '../../support/proxy-evidence.ts';
import { fixOf, ownCodes, soleFinding } from './findings.ts';

const SILENT = { 'configz.json': null, 'metrics.txt': '' };
const sysctl = (name, value) => ({
  'sysctl.txt': (text) =>
    `${text.replace(new RegExp(`.*${name} = .*\n`), '')}${value === null ? '' : `${name} = ${value}\n`}`,
});
const address = (device, cidr) => ({
  'ip-address.txt': (text) => `${text}7: ${device}    inet ${cidr} scope global ${device}\n`,
});
const expectQuiet = async (change) => expect(ownCodes(await diagnoseSample(change))).toEqual([]);

describe('node name', () => {
  it("is the host's own without an override", async () => {
    const named = (text) => {
      const reading = {
        edits: { 'configz.json': replace('"node-1"', '""') },
        outputs: [{ name: 'hostname', kind: 'hostname', text }],
      };
      return diagnoseReadings(reading, reading);
    };
    soleFinding(await named('ip-198-18-0-11\n'), 'proxy-wrong-node-name', {
      severity: 'error',
      services: ['shop/web'],
    });
    expect(ownCodes(await named('Node-1\n'))).toEqual([]);
  });

  it('is found in the log', async () => {
    const edits = { ...SILENT, 'kube-proxy.log': readFixture('proxy/wrong-name-1.31.4.log') };
    expect(soleFinding(await diagnoseSample({ node: 'node-2', edits }), 'proxy-wrong-node-name').evidence[0]).toContain(
      'not found',
    );
  });
});

describe('pod range', () => {
  const podAt = (podIP, spec = {}) => adding(podObject('shop/client', { spec, status: { podIP } }));

  it('names a pod outside it', async () => {
    const finding = soleFinding(await diagnoseSample({ objects: podAt('192.168.7.7') }), 'proxy-cluster-cidr-mismatch');
    expect(finding.evidence).toContain('Pod shop/client has 192.168.7.7');
  });

  it('is quiet on host-network pods, and with no range at all', async () => {
    await expectQuiet({ objects: podAt('198.18.0.11', { hostNetwork: true }) });
    await expectQuiet({
      objects: podAt('192.168.7.7'),
      edits: { 'configz.json': replace(/"ClusterCIDRs":\[.*?\]/, '"ClusterCIDRs":null') },
    });
  });
});

it('finds node ports on no address when the primary one is on no interface, for that family alone', async () => {
  const edits = {
    'ip-address.txt': replace('fd00:18::12/64', 'fd00:18::99/64'),
    'nft-list-ruleset.txt': replace('\t\telements = { fd00:18::12 }\n', ''),
  };
  const ports = [{ name: 'http', protocol: 'TCP', family: 'IPv6' }];
  soleFinding(await diagnoseSample({ node: 'node-2', edits }), 'proxy-no-node-port-address', {
    services: ['shop/web'],
    ports,
  });
  expect(ownCodes(await diagnoseSample({ node: 'node-2', edits }, { targets: ['shop/dns'] }))).toEqual([]);
});

describe('strictARP', () => {
  const speaker = podObject('metallb-system/speaker-x7k2p', { labels: { app: 'metallb', component: 'speaker' } });
  const bgp = {
    apiVersion: 'v1',
    kind: 'Event',
    metadata: { namespace: 'shop', name: 'dns.1' },
    involvedObject: { kind: 'Service', namespace: 'shop', name: 'dns' },
    reason: 'nodeAssigned',
    message: 'announcing from node "node-3" with protocol "bgp"',
  };

  it('must be on for IPVS under MetalLB', async () => {
    soleFinding(await diagnoseSample({ node: 'node-3', objects: adding(speaker) }), 'proxy-strict-arp-off', {
      services: ['shop/dns'],
    });
    await expectQuiet({
      node: 'node-3',
      objects: adding(speaker),
      edits: { 'configz.json': replace('"StrictARP":false', '"StrictARP":true') },
    });
  });

  it('does not matter in other modes, or with BGP', async () => {
    await expectQuiet({ node: 'node-1', objects: adding(speaker) });
    await expectQuiet({ node: 'node-3', objects: adding(speaker, bgp) });
  });
});

describe('host', () => {
  const BRIDGE = 'net.bridge.bridge-nf-call-iptables';
  const readyWeb = (items) => {
    items.find(({ metadata }) => metadata.name === 'web-v6').endpoints[0].conditions = { ready: true };
  };

  it('needs IPv6 forwarding where a Service uses it', async () => {
    const edits = sysctl('net.ipv6.conf.all.forwarding', 0);
    soleFinding(await diagnoseSample({ edits }), 'host-forwarding-off', { severity: 'error' });
    expect(ownCodes(await diagnoseSample({ edits }, { targets: ['shop/dns'] }))).toEqual([]);
  });

  it('needs br_netfilter under a bridge with pods', async () => {
    const finding = soleFinding(
      await diagnoseSample({ edits: { ...sysctl(BRIDGE, null), ...address('cni0', '10.244.1.1/24') } }),
      'host-bridge-netfilter-off',
    );
    expect(finding).toMatchObject({ severity: 'error', services: ['shop/cart', 'shop/dns'] });
    expect(fixOf(finding).command).toBe('modprobe br_netfilter');
  });

  it.each([
    ['br-pods', '10.244.1.1/24'],
    ['cni0', '10.244.1.1/16'],
  ])('finds the pods of %s %s by their endpoints', async (device, cidr) => {
    const report = await diagnoseSample({ edits: { ...sysctl(BRIDGE, 0), ...address(device, cidr) } });
    soleFinding(report, 'host-bridge-netfilter-off', { services: ['shop/cart', 'shop/dns'] });
  });

  it('reports a missing br_netfilter once for both families', async () => {
    const lines = '7: cni0    inet 10.244.1.1/24 scope global cni0\n7: cni0    inet6 fd00:244:1::1/64 scope global\n';
    const edits = { ...sysctl(BRIDGE, null), 'ip-address.txt': (text) => text + lines };
    soleFinding(await diagnoseSample({ edits, objects: readyWeb }), 'host-bridge-netfilter-off', { severity: 'error' });
  });

  it.each([
    ['br-ex', '10.244.1.1/24'],
    ['veth1a2b', '10.244.1.1/32'],
    ['antrea-gw0', '10.244.1.1/24'],
    ['docker0', '172.17.0.1/16'],
  ])('does not need it for %s', (device, cidr) =>
    expectQuiet({ edits: { ...sysctl(BRIDGE, 0), ...address(device, cidr) } }),
  );

  it('does not take a short list of sysctls for a missing module', () =>
    expectQuiet({ edits: { 'sysctl.txt': 'net.ipv4.ip_forward = 1\n', ...address('cni0', '10.244.1.1/24') } }));

  describe('IPVS port reuse', () => {
    const draining = (mode, expiry, state) => ({
      node: 'node-3',
      edits: {
        ...sysctl('net.ipv4.vs.conn_reuse_mode', mode),
        'ipvsadm-save.txt': replace(/-a -t 10.96.0.81:80 .*\n/, '$&-a -t 10.96.0.81:80 -r 10.244.1.99:8080 -m -w 0\n'),
        'ipvsadm-connections.txt': (text) =>
          `${text}TCP ${expiry}  ${state} 10.244.3.7:40001   10.96.0.81:80      10.244.1.99:8080\n`,
      },
    });

    it('is found by connections that keep opening to a removed server', async () => {
      const report = await diagnoseReadings(draining(0, '00:58', 'SYN_RECV'), draining(0, '00:59', 'SYN_RECV'));
      soleFinding(report, 'host-ipvs-connection-reuse', { services: ['shop/cart'], confirmed: true });
    });

    it('is a warning when the sysctl was not read', async () => {
      soleFinding(await diagnoseSample(draining(null, '00:58', 'SYN_RECV')), 'host-ipvs-connection-reuse', {
        severity: 'warning',
      });
    });

    it('is quiet on draining, on an old attempt, and in mode 1', async () => {
      await expectQuiet(draining(0, '14:00', 'ESTABLISHED'));
      await expectQuiet(draining(1, '00:58', 'SYN_RECV'));
      expect(
        ownCodes(await diagnoseReadings(draining(0, '00:58', 'SYN_RECV'), draining(0, '00:53', 'SYN_RECV'))),
      ).toEqual([]);
    });
  });
});

describe('conntrack pressure', () => {
  const holding = (count) => ({ edits: sysctl('net.netfilter.nf_conntrack_count', count) });
  const failed = (count) => ({
    edits: {
      'conntrack-S.txt': `cpu=0 found=0 invalid=3 insert=0 insert_failed=${count} drop=${count} early_drop=0 error=0 search_restart=0\n`,
    },
  });

  it('grows from nothing to a warning to an error', async () => {
    await expectQuiet(holding(200_000));
    soleFinding(await diagnoseSample(holding(240_000)), 'conntrack-table-full', { severity: 'warning' });
    const full = soleFinding(await diagnoseSample(holding(262_100)), 'conntrack-table-full', { severity: 'error' });
    expect(fixOf(full).command).toBe('sysctl -w net.netfilter.nf_conntrack_max=524288');
  });

  it('reports failed inserts only while they rise, and does not wait on a counter of zero', async () => {
    soleFinding(await diagnoseReadings(failed(7), failed(19)), 'conntrack-insert-failing', {
      severity: 'warning',
      confirmed: true,
    });
    expect(ownCodes(await diagnoseReadings(failed(7), failed(7)))).toEqual([]);
    expect((await diagnoseReadings(failed(0), failed(0))).readings).toBe(1);
  });
});
