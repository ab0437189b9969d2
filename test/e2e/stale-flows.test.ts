import { afterEach, beforeAll, expect, it } from 'vitest';
import { errorsOf, expectHealthy } from '../support/findings.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import {
  DNS_PORT,
  endpointSlice,
  eventually,
  IMAGES,
  nodeAddress,
  pod,
  service,
  udpClientCommand,
} from '../support/lab/index.ts';

const IMAGE = ['--image', IMAGES.tools.tag];
const NODE_PORT = 30053;

describeCluster('stale UDP flows under a running kube-proxy', () => {
  const lab = useLab();
  const backends = { old: '', new: '' };
  let scenes = 0;
  let made = [];

  const slice = (name, endpoints, targetPort = 5353) =>
    endpointSlice(name, endpoints, { ports: [{ ...DNS_PORT, targetPort }] });
  const flowsTo = async (address) =>
    (await lab.sh(1, `conntrack -L -p udp --orig-dst ${address} -o id`)).stdout.split('\n').filter(Boolean);
  const lastAnswer = (client) => lab.kubectl(['logs', client, '--tail=1']);

  async function change(objects) {
    await lab.apply(objects);
    await lab.waitForSync();
  }

  /** A UDP Service with the old backend, served on node-1 by this release. */
  async function setScene(version, spec = {}) {
    scenes++;
    const [name, address] = [`dns-${scenes}`, `10.96.0.${100 + scenes}`];
    const objects = [service(name, { clusterIP: address, ports: [DNS_PORT], ...spec }), slice(name, [backends.old])];
    made = [...objects];
    await lab.apply(objects);
    await lab.startProxy(1, { version });
    return { name, address, objects };
  }

  /** A pod on node-1 that keeps sending from one port. */
  async function startClient(address) {
    const client = pod(`client-${scenes}`, {
      node: 1,
      container: { command: udpClientCommand(`${address}:53`, 40001) },
    });
    made.push(client);
    await lab.apply([client]);
    await eventually(async () => expect(await flowsTo(address)).toHaveLength(1));
    return client.metadata.name;
  }

  /** Expects one stale-flow error, on node-1, and returns its text. */
  async function expectStale(args, services) {
    const { exitCode, report } = await lab.pluginJson([...args, ...IMAGE]);
    const findings = errorsOf(report, 'conntrack-');
    expect(findings).toMatchObject([{ code: 'conntrack-stale-udp', services, nodes: ['node-1'], confirmed: true }]);
    expect(errorsOf(report, 'rules-')).toEqual([]);
    expect(exitCode).toBe(1);
    return [findings[0].summary, ...findings[0].evidence].join('\n');
  }

  const deleteFlows = (...args) => lab.plugin(['conntrack', ...args, '--delete', ...IMAGE]);

  beforeAll(async () => {
    await Promise.all([lab.addNode(1), lab.addNode(2)]);
    const listen = ['udp:5353', 'udp:5354'];
    await lab.apply([pod('old', { node: 2, listen }), pod('new', { node: 2, listen })]);
    for (const name of ['old', 'new']) backends[name] = (await lab.waitForPod(name)).status.podIP;
    await lab.startProxy(2);
  });

  afterEach(async () => {
    await lab.delete(made);
    // A client that is still ending would leave a flow for the next test to find.
    await lab.stopDaemon('cp', 'client');
    await eventually(
      async () => (await lab.sh(1, 'ip -o link show master cni0')).stdout.split('\n').filter(Boolean).length === 0,
    );
    await lab.sh(1, 'conntrack -D -p udp', { reject: false });
  });

  it('1.34.3 keeps a flow when the slice is emptied', async () => {
    const { name, address } = await setScene('1.34.3');
    const client = await startClient(address);
    await change([slice(name, [])]);
    const text = await expectStale(['diagnose'], [`default/${name}`]);
    expect(text).toContain(`${backends.old}:5353`);
    expect(text).toContain(`default/${client}`);
  });

  it('1.34.3 keeps a flow when the Service is deleted', async () => {
    const { address, objects } = await setScene('1.34.3');
    await startClient(address);
    await lab.delete(objects);
    await lab.waitForSync();
    const text = await expectStale(['diagnose'], []);
    expect(text).toContain(`${address}:53`);
    expect(text).toContain(`${backends.old}:5353`);
  });

  it('1.33.4 keeps a flow when only the port changes; --delete removes that flow and no other', async () => {
    const { name, address } = await setScene('1.33.4');
    const client = await startClient(address);
    await change([slice(name, [backends.old], 5354)]);
    expect(await expectStale(['diagnose'], [`default/${name}`])).toContain(`${backends.old}:5353`);

    // One bystander shares the stale flow's client and Service, the other its source port and backend.
    await lab.sh(1, 'sysctl -qw net.netfilter.nf_conntrack_udp_timeout=120');
    await lab.send({ pod: client }, `${address}:53`, { protocol: 'udp', sourcePort: 40002 });
    await lab.send(1, `${backends.old}:5353`, { protocol: 'udp', sourcePort: 40001 });
    // A new entry can get the id of the one that it replaces, so the backend's port is part of what names it.
    const idOf = (flow) => flow.match(/\b(?:id|sport)=\d+/g).join(' ');
    const allIds = async () => [...(await flowsTo(address)), ...(await flowsTo(backends.old))].map(idOf);
    const staleId = idOf((await flowsTo(address)).find((flow) => flow.includes('sport=40001')));
    const before = await allIds();
    expect(before).toHaveLength(3);

    await deleteFlows(name, '--dry-run');
    expect(await allIds()).toEqual(expect.arrayContaining(before));
    expect(await deleteFlows(name, '--yes')).toMatchObject({ exitCode: 0 });
    const after = await allIds();
    expect(before.filter((id) => !after.includes(id))).toEqual([staleId]);
    await eventually(async () => expect(await lastAnswer(client)).toMatch(/^old 5354/));
  });

  it('1.30.3 keeps a flow to an endpoint that stopped serving before it was removed', async () => {
    const { name, address } = await setScene('1.30.3');
    await startClient(address);
    await change([slice(name, [{ address: backends.old, ready: false, terminating: true }, backends.new])]);
    await change([slice(name, [backends.new])]);
    expect(await expectStale(['diagnose'], [`default/${name}`])).toContain(`${backends.old}:5353`);
  });

  it('finds a flow that began while the rule was not in effect, and deleting it helps', async () => {
    const { name, address } = await setScene('1.34.3');
    await lab.sh(1, `iptables -t nat -I PREROUTING -d ${address} -j ACCEPT`);
    const client = await startClient(address);
    await lab.sh(1, 'iptables -t nat -D PREROUTING 1');
    expect(await expectStale(['conntrack'], [`default/${name}`])).toContain('[UNREPLIED]');

    expect(await deleteFlows(name, '--yes')).toMatchObject({ exitCode: 0 });
    await eventually(async () => expect(await lastAnswer(client)).toMatch(/^old 5353/));
    expectHealthy(await lab.pluginJson(['conntrack', ...IMAGE]));
  });

  it('finds a flow from outside through a node port', async () => {
    const { name } = await setScene('1.33.4', { type: 'NodePort', ports: [{ ...DNS_PORT, nodePort: NODE_PORT }] });
    await lab.startDaemon('cp', 'client', udpClientCommand(`${nodeAddress(1)}:${NODE_PORT}`, 40001));
    await eventually(async () => expect(await flowsTo(nodeAddress(1))).toHaveLength(1));
    await change([slice(name, [backends.old], 5354)]);
    expect(await expectStale(['conntrack', `${NODE_PORT}`], [`default/${name}`])).toContain(`dport=${NODE_PORT}`);
  });
});
