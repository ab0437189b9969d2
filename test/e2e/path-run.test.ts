// What a run does around the checks of a path: which nodes it reads, replays, --watch, and nodes that it cannot read.
import { beforeAll, expect, it, onTestFinished } from 'vitest';
import { fixture, runJson } from '../support/cli.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { deployment, eventually, HTTP_PORT, pod, service } from '../support/lab/index.ts';
import { debugPods, expectHealthy } from './live-support.ts';

describeCluster("a client's path over two nodes", () => {
  const lab = useLab({ podNetwork: 'vxlan', bundle: true });
  const ask = ['diagnose', 'web', '--client', 'deploy/api'];
  const errors = ({ report }) => report.findings.filter(({ severity }) => severity === 'error');
  const failed = (hops) => hops.filter(({ state }) => state === 'failed').map(({ hop, node }) => `${hop} ${node}`);
  const forwarding = (value) => lab.sh(2, `echo ${value} > /proc/sys/net/ipv4/ip_forward`);
  const send = async (sender, target) => (await lab.send(sender, target, { patience: 2 })).outcome;
  let client: { pod: string };

  beforeAll(async () => {
    await Promise.all([1, 2].map((n) => lab.addNode(n).then(() => lab.startProxy(n))));
    const ports = [{ ...HTTP_PORT, nodePort: 30080 }];
    const spec = {
      selector: { app: 'web' },
      clusterIP: '10.96.0.80',
      type: 'NodePort',
      externalTrafficPolicy: 'Local',
      ports,
    };
    await lab.apply([service('web', spec), pod('web', { node: 2 }), deployment('api', 1, { node: 1 })]);
    const { metadata } = await eventually(
      async () => (await lab.api.list('/api/v1/pods?labelSelector=app=api'))[0] ?? false,
    );
    client = { pod: metadata.name };
    await Promise.all([lab.waitForPod(client.pod), lab.waitForEndpoints('web', 1)]);
    await lab.waitForSync();
  });

  const run = (...args) => lab.pluginJson([...args, '--image', 'lab.invalid/tools:1']);

  it("is read on the backend's node too, and leaves no pod behind", async () => {
    expect(await send(client, '10.96.0.80:80')).toBe('answered');
    const result = await run(...ask);
    expectHealthy(result);
    expect(result.report.scope).toMatchObject({ nodes: ['node-1'], pathNodes: ['node-2'] });
    expect(result.report.paths).toMatchObject([
      { client: { pod: `default/${client.pod}` }, backends: [{ node: 'node-2' }] },
    ]);
    expect(await debugPods(lab)).toEqual([]);
  });

  it("is healthy under the first release's roles, which leave NetworkPolicy not checked", async () => {
    await lab.kubectl(['apply', '-f', fixture('promises/roles.yaml')]);
    const result = await run(...ask, '--as', 'released');
    expectHealthy(result);
    const states = Object.fromEntries(result.report.paths[0].hops.map(({ hop, state }) => [hop, state]));
    expect(states).toMatchObject({ 'client-node': 'passed', 'ingress-policy': 'not-checked' });
  });

  it("fails on the backend's node, and replays alike", async () => {
    await forwarding(0);
    onTestFinished(() => forwarding(1));
    expect(await send(client, '10.96.0.80:80')).toBe('silent');
    const folder = `${await lab.scratch()}/incident`;
    const live = await run(...ask, '--save', folder);
    expect(errors(live)).toMatchObject([{ code: 'host-forwarding-off', nodes: ['node-2'], confirmed: true }]);
    expect(failed(errors(live)[0].path)).toEqual(['backend-node node-2']);
    const leading = live.report.findings.filter(({ severity, causedBy }) => severity !== 'info' && !causedBy);
    expect(leading).toEqual(errors(live));

    const substance = ({ report }) => ({
      ...report,
      findings: report.findings.map(({ next: _next, ...rest }) => rest),
    });
    expect(substance(await runJson([...ask, '--from', folder]))).toEqual(substance(live));
  });

  it('is watched as it breaks and mends', async () => {
    await forwarding(0);
    const watch = lab.plugin([
      ...ask,
      '--image',
      'lab.invalid/tools:1',
      '--watch',
      '--interval',
      '500ms',
      '-o',
      'json',
    ]);
    onTestFinished(() => void watch.kill('SIGINT'));
    let printed = '';
    watch.stdout.on('data', (chunk) => {
      printed += chunk;
    });
    await eventually(() => expect(printed).toMatch(/"event":"appeared".*host-forwarding-off.*"hop":"backend-node"/));
    await forwarding(1);
    expect(await send(client, '10.96.0.80:80')).toBe('answered');
    await eventually(() => expect(printed).toMatch(/"event":"cleared".*host-forwarding-off/));
    watch.kill('SIGINT');
    expect((await watch).exitCode).toBe(130);
    expect(await debugPods(lab)).toEqual([]);
  });

  it('is dropped for a client outside that enters at the node without an endpoint', async () => {
    const enter = (n) => run('diagnose', 'web', '--node', `node-${n}`, '--source', '198.18.0.1');
    expect([await send('cp', '198.18.0.11:30080'), await send('cp', '198.18.0.12:30080')]).toEqual([
      'silent',
      'answered',
    ]);
    const [dropped, served] = await Promise.all([enter(1), enter(2)]);
    expect(errors(dropped)).toMatchObject([{ code: 'service-no-local-endpoint', nodes: ['node-1'] }]);
    expectHealthy(served, ['node-2']);
  });

  it('can be collected by hand, with the commands that the report gives', async () => {
    const unread = await lab.pluginJson(['diagnose', 'web', '--node', 'node-1', '--via', 'exec']);
    expect(unread.exitCode).toBe(3);
    const { onNode, afterwards } = unread.report.collectByHand;
    const folder = await lab.scratch();
    await lab.sh(1, [`cd ${folder}`, ...onNode].join('\n'), { reject: false });
    const { exitCode, stdout } = await lab.sh('cp', `${[`cd ${folder}`, ...afterwards].join('\n')} -o json`, {
      reject: false,
      env: { PATH: lab.path },
    });
    expectHealthy({ exitCode, report: JSON.parse(stdout) });
  });
});
