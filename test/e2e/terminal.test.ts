// What takes a live cluster: --watch, the refreshing grid, progress, and completion of names.
import { createInterface } from 'node:readline';
import { beforeAll, expect, it, onTestFinished } from 'vitest';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { endpointSlice, eventually, namespace, pod, service } from '../support/lab/index.ts';
import { parseWatchLines } from '../support/schema.ts';
import { lacks, openTerminal } from '../support/tmux.ts';

const QUICKLY = ['--interval', '300ms', '--settle', '1s', '--node-timeout', '10s', '--image', 'lab.invalid/tools:1'];

describeCluster('the terminal, on a live cluster', () => {
  const lab = useLab({ controllers: false });
  const debugPods = () =>
    lab.api.list('/api/v1/pods').then((pods) => pods.map(({ metadata: { namespace, name } }) => ({ namespace, name })));
  const moveBackend = (address) => lab.apply([endpointSlice('shop/web', [address])]);
  const labTerminal = () =>
    openTerminal({
      shell: ['nsenter', `--net=/run/netns/${lab.netns('cp')}`, 'bash', '--norc'],
      env: { PATH: lab.path, KUBECONFIG: lab.kubeconfig },
    });

  beforeAll(async () => {
    await lab.addNode(1);
    await lab.startProxy(1);
    await lab.apply([namespace('shop')]);
    await lab.apply([service('shop/web'), endpointSlice('shop/web', ['10.244.1.9'])]);
    await lab.waitForSync();
  });

  it('--watch follows a fault through a deleted debug pod and a restarted API server', async () => {
    const watch = lab.plugin(['diagnose', 'shop/web', '--watch', '-o', 'json', ...QUICKLY]);
    onTestFinished(() => void watch.kill());
    const lines = [];
    createInterface(watch.stdout).on('line', (line) => lines.push(...parseWatchLines(`${line}\n`)));
    const statusBecomes = (status) =>
      eventually(() => expect(lines.findLast((line) => line.status)?.status, JSON.stringify(lines)).toBe(status));
    const aboutRules = (event) =>
      lines.filter((line) => line.event === event && line.finding.code.startsWith('rules-'));

    await statusBecomes('healthy');
    const [pod] = await debugPods();
    await lab.freezeProxy(1);
    await moveBackend('10.244.1.10');
    await statusBecomes('problems');
    expect(aboutRules('appeared')[0].finding).toMatchObject({ services: ['shop/web'], nodes: ['node-1'] });
    expect(await debugPods()).toEqual([pod]);

    await lab.kubectl(['delete', 'pod', '-n', pod.namespace, pod.name, '--grace-period=0', '--force']);
    await eventually(async () => expect(await debugPods()).toHaveLength(1));

    const beforeOutage = lines.length;
    await lab.stopApiServer();
    await eventually(() =>
      expect(lines.slice(beforeOutage).some(({ event }) => event === 'error' || event === 'coverage')).toBe(true),
    );
    await lab.startApiServer();
    expect(aboutRules('cleared')).toEqual([]);

    // Only a watch that has resumed can know that the rules, which never changed, are right again.
    await moveBackend('10.244.1.9');
    await eventually(() => expect(aboutRules('cleared')).not.toEqual([]));
    await lab.thawProxy(1);

    watch.kill('SIGINT');
    expect((await watch).exitCode).toBe(130);
    expect(await debugPods()).toEqual([]);
  });

  it.skipIf(lacks('tmux'))('progress gives way to the grid, which refreshes', async () => {
    await lab.waitForSync();
    await lab.freezeProxy(1);
    await moveBackend('10.244.1.11');
    const terminal = await labTerminal();
    await terminal.run(`kubectl proxy-doctor ui shop/web ${QUICKLY.join(' ')}; echo "exit $?"`);
    await terminal.shows(/(starting|reading|confirming) +node-1/);
    await terminal.shows(/shop\/web +· +\[X\]/);
    await terminal.keys('2');
    await terminal.shows(/^- .*10\.244\.1\.11/m);
    await terminal.keys('q');
    await lab.thawProxy(1);
    await terminal.shows(/shop\/web +· +\[·\]/);
    await terminal.keys('C-c');
    expect(await terminal.shows('exit 130')).not.toMatch(/1 node:|SERVICE/);
    expect(await debugPods()).toEqual([]);
  });

  it.each([
    [['dia'], ['diagnose']],
    [
      ['diagnose', ''],
      ['default/kubernetes', 'kubernetes', 'shop/web'],
    ],
    [['trace', '-n', 'shop', ''], ['web']],
    [['diagnose', '-n', 'sh'], ['shop']],
    [['diagnose', '--node='], ['node-1']],
    [['diagnose', '--context', 'no-such-context', ''], []],
  ])('kubectl completes %j', async (words, expected) => {
    const { stdout } = await lab.on('cp', 'kubectl', ['__complete', 'proxy-doctor', ...words], {
      env: { PATH: lab.path },
    });
    expect(stdout.replace(/\t.*/g, '').split('\n')).toEqual([...expected, ':4']);
  });

  it('kubectl completes the pods of a namespace for --client', async () => {
    await lab.apply([{ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'default', namespace: 'shop' } }]);
    await lab.apply([pod('shop/api-0')]);
    const words = ['__complete', 'proxy-doctor', 'diagnose', '--client', 'shop/'];
    expect((await lab.on('cp', 'kubectl', words, { env: { PATH: lab.path } })).stdout).toBe('shop/api-0\n:4');
  });

  it('kubectl completes contexts', async () => {
    const words = ['__complete', 'proxy-doctor', 'diagnose', '--context', ''];
    const { stdout } = await lab.on('cp', 'kubectl', words, { env: { PATH: lab.path } });
    expect(stdout).toBe(`${(await lab.kubectl(['config', 'current-context'])).trim()}\n:4`);
  });
});
