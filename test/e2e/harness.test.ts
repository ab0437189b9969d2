import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { execa } from 'execa';
import { expect, it } from 'vitest';
import { ROOT } from '../support/cli.ts';
import { describeCluster } from '../support/lab/describe.ts';
import { attachLab, eventually, service } from '../support/lab/index.ts';
import { newLab } from '../support/lab/lab.ts';

const MACHINE_SETTINGS = [
  'vm/overcommit_memory',
  'kernel/panic',
  'kernel/panic_on_oops',
  'net/netfilter/nf_conntrack_max',
];
const readLines = (path) => readFileSync(path, 'utf8').trim().split('\n');
const readSettings = () =>
  MACHINE_SETTINGS.map((name) => `/proc/sys/${name}`)
    .filter(existsSync)
    .map(readLines);

describeCluster('the harness', () => {
  it('protects the machine, and leaves nothing behind when its owner is killed', async () => {
    const { name, dir } = newLab();
    const settings = readSettings();
    const script = `
      const { pod, startLab } = await import('${ROOT}test/support/lab/index.ts');
      const lab = await startLab({ name: '${name}', controllers: false });
      await lab.addNode(1);
      await lab.startProxy(1);
      await lab.apply([pod('web', { node: 1 })]);
      await lab.waitForPod('web');
      console.log('up');
      process.stdin.resume();`;
    const owner = execa('node', ['--import', 'tsx', '--input-type', 'module', '-e', script], { cwd: ROOT });
    await Promise.race([once(owner.stdout, 'data'), owner]);

    const lab = attachLab(name);
    expect(readSettings()).toEqual(expect.arrayContaining(settings));
    expect((await lab.sh('cp', 'ip route show default; ip -6 route show default')).stdout).toBe('');
    const tooMany = Array.from({ length: 1001 }, (_, index) => service(`s${index}`));
    await expect(lab.create(tooMany)).rejects.toThrow('too many for nftables');

    const cgroups = readLines(`${dir}/cgroups`);
    const pids = readdirSync(`${dir}/pids`).map((file) => Number.parseInt(readLines(`${dir}/pids/${file}`)[0], 10));
    const running = (pid) => existsSync(`/proc/${pid}/ns/net`);
    const remains = () => [
      ...[dir, ...cgroups].filter(existsSync),
      ...pids.filter(running),
      ...readdirSync('/run/netns').filter((netns) => netns.startsWith(name)),
    ];
    expect(remains()).toHaveLength(1 + cgroups.length + pids.length + 2);
    owner.kill('SIGKILL');
    await owner.catch(() => {});
    await eventually(() => expect(remains()).toEqual([]));
  });
});
