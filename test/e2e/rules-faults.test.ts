import { writeFile } from 'node:fs/promises';
import { beforeAll, describe, expect, it } from 'vitest';
import { checkRules, saved } from '../analysis/rules/evidence.ts';
import { FOREIGN_STYLES, foreign } from '../analysis/rules/samples.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { endpointSlice, eventually, HTTP_PORT, nodeAddress, pod, service } from '../support/lab/index.ts';

const WEB = '10.96.0.80:80';
const BALANCED = {
  type: 'LoadBalancer',
  externalTrafficPolicy: 'Local',
  healthCheckNodePort: 32000,
  ports: [{ ...HTTP_PORT, nodePort: 30080 }],
};

describeCluster('faults in the rules of a real node', () => {
  const lab = useLab();
  const check = async (n) => checkRules(await saved(lab, n), { namespace: 'default' });
  const fixesOf = ({ findings }) => findings.flatMap(({ next }) => next.filter(({ changes }) => changes));
  const reaches = async (sender, target = WEB) => (await lab.send(sender, target, { patience: 1 })).server;
  let client: string;

  beforeAll(async () => {
    await lab.addHost(2);
    const backend = await lab.addPodHost(2, 2);
    client = (await lab.addPodHost(2, 3)).host;
    await lab.startEcho(backend.host, { name: 'web' });
    await lab.apply([
      service('web', { clusterIP: '10.96.0.80' }),
      endpointSlice('web', [backend.address]),
      service('edge', BALANCED),
      endpointSlice('edge', [backend.address]),
    ]);
    await lab.startProxy(2);
    await lab.waitForSync([2], ['IPv4']);
  });

  it("others' harmless rule sets, all loaded at once, raise no alarm and stop no packet", async () => {
    await lab.on(2, 'ipset', ['restore'], { input: foreign('sets.ipset') });
    for (const name of FOREIGN_STYLES) {
      const [command, ...args] = name.endsWith('.nft') ? ['nft', '-f', '-'] : ['iptables-legacy-restore', '--noflush'];
      await lab.on(2, command, args, { input: foreign(name) });
    }
    expect(await check(2)).toMatchObject({ alarms: [], coverage: 'checked' });
    expect((await lab.send(client, WEB)).server).toBe('web');
    expect((await lab.send('cp', `${nodeAddress(2)}:30080`)).server).toBe('web');
    const emptied = ['raw', 'mangle', 'nat', 'filter'].map((table) => `iptables-legacy -t ${table} -F`);
    await lab.sh(
      2,
      [
        ...emptied,
        'iptables-legacy -P INPUT ACCEPT',
        'iptables-legacy -P FORWARD ACCEPT',
        'nft delete table inet firewalld',
      ].join('\n'),
    );
  });

  it.each([
    [
      'a drop',
      'iptables-nft -t raw -I PREROUTING -d 10.96.0.80 -m comment --comment "it\'s $x" -j DROP'.replace('$', '\\$'),
      ['error rules-dropped default/web'],
    ],
    [
      'a DNAT',
      'iptables-nft -t nat -I PREROUTING -d 10.96.0.80 -j DNAT --to 10.244.2.99',
      ['error rules-shadowed default/web'],
    ],
    ['NOTRACK', 'iptables-legacy -t raw -I PREROUTING -d 10.96.0.80 -j NOTRACK', ['error rules-shadowed default/web']],
    [
      'a FORWARD policy',
      'iptables-legacy -P FORWARD DROP',
      ['error rules-dropped default/edge,default/kubernetes,default/web'],
    ],
  ])('%s stops real packets, is found, and its fix clears it', async (_, fault, alarms) => {
    await lab.sh(2, fault);
    expect(await reaches(client)).toBeUndefined();
    const result = await check(2);
    expect(result.alarms).toEqual(alarms);
    for (const { command } of fixesOf(result)) await lab.sh(2, command);
    expect((await check(2)).alarms).toEqual([]);
    await lab.sh(2, 'iptables-legacy -P FORWARD ACCEPT');
    expect((await lab.send(client, WEB)).server).toBe('web');
  });

  it.each([
    [
      'a filtered health check',
      'iptables-legacy -I INPUT -p tcp --dport 32000 -j DROP',
      'error rules-health-check-filtered default/edge',
    ],
    [
      'a hostPort on a node port',
      `iptables-nft -t nat -N CNI-DN-1
      iptables-nft -t nat -A CNI-DN-1 -p tcp --dport 30080 -j DNAT --to 10.244.2.40:80
      iptables-nft -t nat -I PREROUTING -m addrtype --dst-type LOCAL -j CNI-DN-1`,
      'error rules-host-port-shadow default/edge',
    ],
  ])('%s is found, and its fix clears it', async (_, fault, alarm) => {
    await lab.sh(2, fault);
    const result = await check(2);
    expect(result.alarms).toEqual([alarm]);
    for (const { command } of fixesOf(result)) await lab.sh(2, command);
    expect((await check(2)).alarms).toEqual([]);
  });

  it('rules left in the other backend are found, and the fix clears them', async () => {
    const { stdout } = await lab.on(2, 'iptables-nft-save', ['-t', 'nat']);
    await lab.on(2, 'iptables-legacy-restore', [], { input: `${stdout.replaceAll('10.244.2.2', '10.244.3.66')}\n` });
    // Only a connection shows which set comes first. One to a dead address on the client's own bridge leaves no entry.
    expect((await check(2)).alarms).toEqual(['warning rules-two-sets default/edge,default/kubernetes,default/web']);
    expect(await reaches(client)).toBeUndefined();
    const result = await check(2);
    expect(result.alarms).toEqual([
      'error rules-two-sets default/edge,default/web',
      'warning rules-two-sets default/kubernetes',
    ]);
    for (const { command } of fixesOf(result)) await lab.sh(2, command);
    expect((await check(2)).alarms).toEqual([]);
    expect((await lab.send(client, WEB)).server).toBe('web');
  });

  describe('through a debug pod', () => {
    const names = ['lost', 'crossed', 'halved', 'skewed', 'unmarked', 'refusing', 'open', 'forgetful', 'intact'];
    const ipOf = (name) => `10.96.1.${names.indexOf(name) + 1}`;

    beforeAll(async () => {
      await lab.stopProxy(2);
      await lab.addNode(1);
      await lab.apply([
        ...names.flatMap((name) => [
          service(name, { clusterIP: ipOf(name), sessionAffinity: name === 'forgetful' ? 'ClientIP' : 'None' }),
          endpointSlice(name, name === 'open' ? [] : ['10.244.2.2', '10.244.2.4']),
        ]),
        pod('client', { node: 1 }),
      ]);
      await lab.startProxyDaemonSet({ nodes: [1] });
      await lab.waitForPod('client');
      await lab.waitForSync([1]);
    });

    it('trace takes a pod as the sender, and a probe sees what was predicted', async () => {
      const fromPod = await lab.pluginJson(['trace', 'web', '--client', 'pod/client']);
      expect(fromPod).toMatchObject({
        exitCode: 0,
        report: { sender: { kind: 'pod' }, outcomes: [{ masquerade: false }] },
      });
      const probe = async (target) =>
        (await lab.pluginJson(['trace', target, '--node', 'node-1', '--probe'])).report.probe;
      expect(await probe('web')).toMatchObject({
        result: 'connected',
        backend: '10.244.2.2:8080',
        agrees: true,
      });
      expect(await probe('open')).toMatchObject({ result: 'refused', agrees: true });
    });

    it("each edit of kube-proxy's rules is told apart, and deleting its pod clears them", async () => {
      const edits = {
        lost: [/^-A KUBE-SERVICES.*\n/, ''],
        crossed: ['n 10.244.2.4:', 'n 10.244.2.9:'],
        halved: [/^.*--probability.*\n/, ''],
        skewed: ['0.50000000000', '0.9'],
        unmarked: [/^.*! -s .*\n/, ''],
        open: [/^.*REJECT.*\n/, ''],
        forgetful: [/^.*--rcheck.*\n/, ''],
      };
      const edit = (line) => line.replace(...(edits[/default\/(\w+):/.exec(line)?.[1]] ?? ['', '']));
      const lines = `${(await lab.on(1, 'iptables-nft-save')).stdout}\n`.split(/(?<=\n)/);
      const file = `${await lab.scratch()}/rules`;
      await writeFile(file, lines.map(edit).join(''));
      await lab.sh(
        1,
        `iptables-nft-restore ${file}
        iptables-nft -A KUBE-SERVICES -d 10.96.9.9 -p tcp -m comment --comment "default/gone:http has no endpoints" --dport 80 -j REJECT
        iptables-nft -t nat -D KUBE-SERVICES $(iptables-nft -t nat -S KUBE-SERVICES | grep -n default/refusing: | awk -F: '{ print $1 - 1 }')
        iptables-nft -A KUBE-SERVICES -d ${ipOf('refusing')} -p tcp --dport 80 -j REJECT`,
      );
      const diagnose = async () => (await lab.pluginJson(['diagnose', '--node', 'node-1', '--only', 'rules'])).report;
      const { findings } = await diagnose();
      expect(findings.map(({ severity, code, services }) => `${severity} ${code} ${services}`).sort()).toEqual([
        'error rules-affinity default/forgetful',
        'error rules-left-over default/gone',
        'error rules-masquerade default/unmarked',
        'error rules-missing default/lost',
        'error rules-missing-backend default/halved',
        'error rules-not-refused default/open',
        'error rules-refused default/refusing',
        'error rules-wrong-backend default/crossed',
        'warning rules-shares default/skewed',
      ]);
      await lab.sh('cp', findings[0].next.find(({ changes }) => changes).command);
      await eventually(async () =>
        (await lab.on(1, 'iptables-nft-save')).stdout.includes(
          '-d 10.96.1.1/32 -p tcp -m comment --comment "default/lost:http cluster IP" -m tcp --dport 80 -j KUBE-SVC',
        ),
      );
      expect((await diagnose()).findings).toEqual([]);
    });
  });
});
