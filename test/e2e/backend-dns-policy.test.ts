import { beforeAll, expect, it } from 'vitest';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import {
  CLUSTER_DNS,
  deployment,
  eventually,
  HTTP_PORT,
  IMAGES,
  namespace,
  nodeAddress,
  pod,
  service,
} from '../support/lab/index.ts';

const client = { pod: 'shop/client' };
const shell = (script) => ({ command: ['sh', '-c', `${script} & trap exit TERM; wait`] });
const DUAL_STACK_SERVER =
  "socat TCP6-LISTEN:8080,fork 'SYSTEM:read _; echo half 8080 0.0.0.0' & echo $! >/tmp/server.pid; sleep 3600";
const alarms = ({ findings }) =>
  findings.filter(({ severity }) => severity !== 'info').map(({ severity, code }) => `${severity} ${code}`);
const hopOf = ({ paths }, name) => paths[0].hops.find(({ hop }) => hop === name);

describeCluster("faults of the backend's socket, of DNS and of NetworkPolicy", () => {
  const lab = useLab({ podNetwork: 'vxlan', clusterDns: true });
  const addresses = {};
  const diagnose = (...args) => lab.pluginJson(['diagnose', ...args, '--settle', '200ms']);
  const ask = (name, options = {}) => lab.send(client, `${addresses[name]}:80`, { patience: 2, ...options });
  const findingOf = ({ findings }, code) => findings.find((finding) => finding.code === code);
  /** As a user would: the first command, pasted into a shell. */
  const follow = ({ next }) => lab.sh('cp', next[0].command, { env: { PATH: lab.path } });

  beforeAll(async () => {
    await Promise.all([lab.addNode(1), lab.addNode(2)]);
    await lab.startProxyDaemonSet({ image: 'official' });
    const selecting = (name, app, port = {}) =>
      service(`shop/${name}`, { selector: { app }, ports: [{ ...HTTP_PORT, ...port }] });
    const redirect = 'iptables-nft -t nat -A PREROUTING -p tcp --dport 8080 -j REDIRECT --to-ports 9000';
    const objects = await lab.apply([
      namespace('shop'),
      namespace('front'),
      { ...selecting('web', 'web'), spec: { ...selecting('web', 'web').spec, type: 'NodePort' } },
      selecting('wrong-port', 'web', { targetPort: 8081 }),
      selecting('wrong-protocol', 'web', { targetPort: 5353 }),
      selecting('local', 'local'),
      selecting('half', 'half'),
      selecting('nat', 'nat'),
      service('shop/v4', { selector: { app: 'v4' }, ipFamilies: ['IPv6'] }),
      pod('shop/client', { node: 1 }),
      // It declares another port than those that it listens on.
      pod('shop/web', { node: 2, container: { ports: [{ containerPort: 9999 }] } }),
      deployment('shop/local', 1, { node: 2, container: shell('sh /bin/echo.sh local 127.0.0.1 tcp:8080') }),
      deployment('shop/half', 2, { container: shell(DUAL_STACK_SERVER) }),
      deployment('shop/v4', 1, { node: 2, container: shell('sh /bin/echo.sh v4 0.0.0.0 tcp:8080') }),
      pod('shop/nat', {
        node: 2,
        container: {
          ...shell(`${redirect}; sh /bin/echo.sh nat any tcp:9000`),
          securityContext: { capabilities: { add: ['NET_ADMIN'] } },
        },
      }),
      deployment('front/host', 1, { node: 1, container: shell('sleep 3600'), spec: { hostNetwork: true } }),
    ]);
    for (const { kind, metadata, spec } of objects) {
      if (kind === 'Service') addresses[metadata.name] = spec.clusterIP;
      if (spec?.type === 'NodePort') addresses.nodePort = spec.ports[0].nodePort;
    }
    await lab.startClusterDns({ node: 2 });
    await Promise.all(['web', 'local', 'nat'].map((name) => lab.waitForEndpoints(`shop/${name}`, 1)));
    await Promise.all([
      lab.waitForEndpoints('shop/half', 2),
      lab.waitForPod('shop/client'),
      eventually(async () => (await lab.api.get(deployment('shop/v4', 1))).status.readyReplicas === 1),
    ]);
    await lab.waitForSync();
  });

  it('passes a healthy path, and stays quiet for an undeclared port and for NAT inside a pod', async () => {
    expect([await ask('web'), await ask('nat')]).toMatchObject([{ server: 'web' }, { server: 'nat' }]);
    const { report } = await diagnose('web.shop', 'shop/nat', '--client', 'shop/client');
    expect(alarms(report)).toEqual([]);
    for (const hop of ['egress-policy', 'ingress-policy', 'socket']) expect(hopOf(report, hop).state).toBe('passed');
    // The resolver is behind a tunnel, whose entries kube-proxy's image cannot show.
    expect(hopOf(report, 'resolver')).toMatchObject({
      state: 'not-checked',
      detail: expect.stringContaining('--image'),
    });
    expect(report.paths[1].hops.find(({ hop }) => hop === 'socket')).toMatchObject({
      state: 'not-checked',
      detail: expect.stringContaining('NAT'),
    });
  });

  it('names each way of not listening without a client, and its fixes work', async () => {
    const [{ targetRef }] = await lab.waitForEndpoints('shop/half', 2);
    await lab.kubectl(['-n', 'shop', 'exec', targetRef.name, '--', 'sh', '-c', 'kill $(cat /tmp/server.pid)']);
    const half = () => Promise.all(Array.from({ length: 4 }, async () => (await ask('half')).outcome));
    await eventually(async () => (await half()).includes('refused'));
    for (const name of ['wrong-port', 'wrong-protocol', 'local'])
      expect(await ask(name)).toEqual({ outcome: 'refused' });
    expect(await lab.send(client, `[${addresses.v4}]:80`)).toEqual({ outcome: 'refused' });

    const targets = ['wrong-port', 'wrong-protocol', 'local', 'half', 'v4'].map((name) => `shop/${name}`);
    const { exitCode, report } = await diagnose(...targets);
    const expected = ['loopback-only', 'not-listening', 'some-not-listening', 'wrong-family', 'wrong-protocol'];
    expect(alarms(report).sort()).toEqual(expected.map((code) => `error backend-${code}`));
    expect(exitCode).toBe(1);
    expect(findingOf(report, 'backend-not-listening').evidence.join()).toContain('0.0.0.0:8080/TCP');
    expect(findingOf(report, 'backend-some-not-listening').summary).toContain('50%');

    await follow(findingOf(report, 'backend-not-listening'));
    await follow(findingOf(report, 'backend-wrong-protocol'));
    await follow(findingOf(report, 'backend-some-not-listening'));
    expect(findingOf(report, 'backend-loopback-only').next[0].command).toContain('edit deployment/local');
    await lab.apply([
      deployment('shop/local', 1, { node: 2, container: shell('sh /bin/echo.sh local 0.0.0.0 tcp:8080') }),
    ]);
    await lab.apply([deployment('shop/v4', 1, { node: 2, container: shell('sh /bin/echo.sh v4 any tcp:8080') })]);
    await eventually(async () => (await lab.send(client, `[${addresses.v4}]:80`, { patience: 2 })).server === 'v4');
    await eventually(async () => (await ask('wrong-port')).server === 'web');
    await eventually(async () => (await ask('wrong-protocol', { protocol: 'udp' })).server === 'web');
    await eventually(async () => (await ask('local')).server === 'local');
    expect(await half()).toEqual(Array(4).fill('answered'));
  });

  it('goes on without hostPID when admission refuses it', async () => {
    const metadata = { name: 'no-host-pid' };
    const apiVersion = 'admissionregistration.k8s.io/v1';
    const resourceRules = [{ apiGroups: [''], apiVersions: ['v1'], operations: ['CREATE'], resources: ['pods'] }];
    const validations = [{ expression: '!has(object.spec.hostPID) || !object.spec.hostPID' }];
    const admission = await lab.apply([
      {
        apiVersion,
        kind: 'ValidatingAdmissionPolicy',
        metadata,
        spec: { matchConstraints: { resourceRules }, validations },
      },
      {
        apiVersion,
        kind: 'ValidatingAdmissionPolicyBinding',
        metadata,
        spec: { policyName: metadata.name, validationActions: ['Deny'] },
      },
    ]);
    try {
      const input = JSON.stringify(pod('probe', { spec: { hostPID: true } }));
      await eventually(() =>
        lab.kubectl(['create', '--dry-run=server', '-f', '-'], { input }).then(
          () => false,
          () => true,
        ),
      );
      const { exitCode, report } = await diagnose('shop/web', '--client', 'shop/client');
      expect({ exitCode, alarms: alarms(report) }).toEqual({
        exitCode: 0,
        alarms: ['warning backend-port-undeclared'],
      });
      expect(hopOf(report, 'socket')).toMatchObject({
        state: 'not-checked',
        detail: expect.stringContaining('hostPID'),
      });
      expect(report.coverage.find(({ check }) => check === 'rules').state).toBe('checked');
    } finally {
      await lab.delete(admission);
    }
  });

  it('names a policy that denies, and prints rules that the API server takes and that fit real source addresses', async () => {
    const spec = { podSelector: {}, policyTypes: ['Ingress', 'Egress'] };
    const metadata = { namespace: 'shop', name: 'default-deny' };
    await lab.apply([{ apiVersion: 'networking.k8s.io/v1', kind: 'NetworkPolicy', metadata, spec }]);
    const only = ['--only', 'policy'];
    const args = ['web.shop', '--client', 'shop/client', ...only];
    try {
      // The lab has no policy engine. Traffic works, so there must be no error.
      expect(await ask('web')).toMatchObject({ server: 'web' });
      const { exitCode, report } = await diagnose(...args);
      expect(exitCode).toBe(0);
      expect(findingOf(report, 'policy-not-enforced')).toBeDefined();
      const denials = report.findings.filter(({ code }) => code.endsWith('-denied'));
      expect(denials.map(({ summary }) => /default-deny may deny ((DNS )?\w+)/.exec(summary)?.[1]).sort()).toEqual([
        'DNS egress',
        'egress',
        'ingress',
      ]);
      for (const denial of denials) await follow(denial);
      expect(alarms((await diagnose(...args)).report)).toEqual([]);

      const outside = await lab.send('cp', `${nodeAddress(1)}:${addresses.nodePort}`);
      const entering = await diagnose(
        String(addresses.nodePort),
        '--node',
        'node-1',
        '--source',
        '198.18.0.1',
        ...only,
      );
      expect(findingOf(entering.report, 'policy-ingress-denied').next[0].command).toContain(
        `"cidr":"${outside.client}/32"`,
      );
    } finally {
      await lab.kubectl(['-n', 'shop', 'delete', 'networkpolicies', '--all']);
    }
  });

  it("finds a host-network client that lacks cluster DNS, and a kubelet's wrong clusterDNS or clusterDomain", async () => {
    const hostPod = async () => {
      const pods = await lab.api.list('/api/v1/namespaces/front/pods');
      expect(pods).toHaveLength(1);
      await lab.waitForPod(`front/${pods[0].metadata.name}`);
      return `front/${pods[0].metadata.name}`;
    };
    const name = 'web.shop.svc.cluster.local';
    const before = await hostPod();
    expect(await lab.resolve({ pod: before }, name)).toEqual([]);
    const { report } = await diagnose(`http://${name}`, '--client', before, '--only', 'dns');
    expect(alarms(report)).toEqual(['error dns-resolver-not-cluster']);
    await follow(report.findings[0]);
    await eventually(async () => (await lab.resolve({ pod: await hostPod() }, name)).includes(addresses.web));

    await lab.startKubelet(1, { clusterDNS: ['10.96.0.99'] });
    await lab.apply([pod('shop/late', { node: 1 })]);
    await lab.waitForPod('shop/late');
    const [found, late] = await Promise.all([
      lab.resolve({ pod: 'shop/late' }, `${name}.`),
      diagnose(name, '--client', 'shop/late', '--only', 'dns'),
    ]);
    expect(found).toEqual([]);
    expect(alarms(late.report)).toEqual(['error dns-resolver-no-service']);
    expect(late.report.findings[0].next[0].why).toContain(`clusterDNS to ${CLUSTER_DNS}`);
    await lab.startKubelet(1, { clusterDomain: 'corp.example' });
    await lab.apply([pod('shop/later', { node: 1 })]);
    await lab.waitForPod('shop/later');
    expect(await lab.resolve({ pod: 'shop/later' }, name)).toEqual([addresses.web]);

    expect(await lab.resolve({ pod: 'shop/later' }, 'web')).toEqual([]);
    const short = await diagnose('http://web', `http://${name}`, '--client', 'shop/later', '--only', 'dns');
    expect(alarms(short.report)).toEqual(['error dns-name-not-found']);
    expect(short.report.findings[0].summary).toContain(
      'the name web does not resolve to shop/web: its search list has corp.example',
    );
  });

  it("follows queries to a cache on the client's node", async () => {
    const [cache, name] = ['169.254.20.10', 'web.shop.svc.cluster.local.'];
    const args = [name, '--client', 'shop/cached', '--only', 'dns'];
    await lab.sh(1, `ip address add ${cache}/32 dev lo`);
    await lab.apply([
      pod('shop/cached', { node: 1, spec: { dnsPolicy: 'None', dnsConfig: { nameservers: [cache] } } }),
    ]);
    await lab.waitForPod('shop/cached');
    expect(await lab.resolve({ pod: 'shop/cached' }, name)).toEqual([]);
    expect(alarms((await diagnose(...args)).report)).toEqual(['error dns-local-cache-down']);

    const container = shell(`socat UDP4-RECVFROM:53,bind=${cache},fork UDP4:${CLUSTER_DNS}:53`);
    await lab.apply([pod('kube-system/node-local-dns', { node: 1, container, spec: { hostNetwork: true } })]);
    await eventually(async () => (await lab.resolve({ pod: 'shop/cached' }, name)).includes(addresses.web));
    const { report } = await diagnose(...args.slice(0, 3), '--image', IMAGES.tools.tag);
    const { state, detail } = hopOf(report, 'resolver');
    expect({ alarms: alarms(report), state }, detail).toEqual({ alarms: [], state: 'passed' });
  });

  it('makes cluster DNS without endpoints an error in an audit of another namespace, and quotes a forwarding loop', async () => {
    const audit = () => diagnose('-n', 'shop', '--only', 'dns');
    await lab.kubectl(['-n', 'kube-system', 'scale', 'deployment/coredns', '--replicas=0']);
    await lab.waitForEndpoints('kube-system/kube-dns', 0);
    await eventually(async () => (await lab.resolve(client, 'web')).length === 0);
    const { exitCode, report } = await audit();
    expect({ exitCode, alarms: alarms(report) }).toEqual({ exitCode: 1, alarms: ['error dns-no-endpoints'] });
    await follow(report.findings[0]);
    await eventually(async () => (await lab.resolve(client, 'web')).includes(addresses.web));

    await lab.startClusterDns({ node: 2, plugins: ['forward . 127.0.0.1'], wait: false });
    await eventually(async () =>
      (await lab.kubectl(['-n', 'kube-system', 'get', 'pods'])).includes('CrashLoopBackOff'),
    );
    await eventually(async () =>
      expect((await audit()).report.findings[0].evidence[0]).toMatch(/plugin\/loop: Loop .* detected/),
    );
  });
});
