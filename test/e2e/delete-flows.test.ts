import { beforeAll, expect, it } from 'vitest';
import { FALLBACK_IMAGE } from '../../src/evidence/live/pods/spec.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { DNS_PORT, endpointSlice, IMAGES, inRuntime, service } from '../support/lab/index.ts';
import { debugPods } from './live-support.ts';

const ports = [DNS_PORT];
const [LIVE, DEAD] = ['10.244.1.53', '10.244.1.66'];

describeCluster('conntrack --delete', () => {
  const lab = useLab({ bundle: true });
  const remove = (args, options = {}) => lab.plugin(['conntrack', ...args, '--delete'], options);

  /** Puts an entry in the kernel's table, as a kube-proxy that missed its clean-up leaves one. */
  function pin(sourcePort, frontend, backend, zone = 0) {
    const client = frontend.includes(':') ? 'fd00:244:1::7' : '10.244.1.7';
    return lab.sh(
      1,
      `conntrack -I -p udp -s ${client} -d ${frontend} --sport ${sourcePort} --dport 53 -r ${backend} -q ${client} \
        --reply-port-src 5353 --reply-port-dst ${sourcePort} --zone ${zone} -t 600 -u SEEN_REPLY`,
    );
  }

  /** Source port and zone of each flow that a test made. */
  async function flows() {
    const { stdout } = await lab.sh(1, 'conntrack -L -p udp -f ipv4; conntrack -L -p udp -f ipv6');
    return [...stdout.matchAll(/sport=(4\d{4}) dport=53 .*?(?:zone=(\d+)|$)/gm)]
      .map(([, port, zone = 0]) => `${port}/${zone}`)
      .sort();
  }

  // kube-proxy is stopped once its rules are written, since it would clean up some of these flows itself.
  beforeAll(async () => {
    await lab.addNode(1);
    await inRuntime(lab, 1, ['ctr', '-n', 'k8s.io', 'images', 'tag', IMAGES.tools.tag, FALLBACK_IMAGE]);
    await lab.apply([
      service('dns', {
        ports,
        clusterIPs: ['10.96.0.53', 'fd00:96::53'],
        clusterIP: '10.96.0.53',
        ipFamilyPolicy: 'RequireDualStack',
      }),
      endpointSlice('dns', [LIVE], { ports }),
      endpointSlice('dns', ['fd00:244:1::53'], { ports }),
      service('other', { ports, clusterIP: '10.96.0.54' }),
      endpointSlice('other', [LIVE], { ports }),
      service('empty', { ports, clusterIP: '10.96.0.55' }),
    ]);
    await lab.startProxyDaemonSet({ image: 'official' });
    await lab.freezeProxy(1);
    await pin(40001, '10.96.0.53', DEAD);
    await pin(40001, '10.96.0.53', LIVE, 7);
    await pin(40002, '10.96.0.53', LIVE);
    await pin(40002, '10.96.0.53', DEAD, 7);
    await pin(40003, 'fd00:96::53', 'fd00:244:1::66');
    await pin(40004, '10.96.0.54', DEAD);
  });

  it('shows the flows, and changes nothing on a dry run, a no or no answer', async () => {
    const before = await flows();
    const [dry, declined, silent] = await Promise.all([
      remove(['dns', '--dry-run']),
      remove(['dns'], { input: 'n\n' }),
      remove(['dns']),
    ]);
    expect(dry.stdout).toMatch(/node-1: 3 stale UDP flows\n.*sport=4000.*Would delete 3 flows on 1 node/s);
    expect(dry.stdout).not.toContain('cannot help');
    expect(declined.stderr).toContain('Delete 3 flows on 1 node? [y/N]');
    expect(silent.stderr).toContain('Add --yes');
    expect([dry.exitCode, declined.exitCode, silent.exitCode]).toEqual([1, 1, 2]);
    expect(await flows()).toEqual(before);
  });

  it("deletes the target's stale flows by tuple and zone, with the spare image's conntrack, and no other", async () => {
    const { exitCode, stdout } = await remove(['dns'], { input: 'y\n' });
    expect(stdout).toContain('node-1: deleted 3 flows.');
    expect(exitCode).toBe(0);
    expect(await flows()).toEqual(['40001/7', '40002/0', '40004/0']);
    expect(await debugPods(lab)).toEqual([]);
  });

  it('spares a flow whose endpoint came back while it was asking', async () => {
    const run = remove(['other'], { stdin: 'pipe' });
    for await (const chunk of run.iterable({ from: 'stderr', binary: true })) {
      if (!Buffer.from(chunk).includes('[y/N]')) continue;
      await lab.apply([endpointSlice('other', [LIVE, DEAD], { ports })]);
      run.stdin.end('y\n');
    }
    expect((await run).stdout).toContain('deleted 0 flows. 1 had ended or stopped being stale.');
    expect(await flows()).toContain('40004/0');
  });

  it('says first when deleting cannot help', async () => {
    await pin(40005, '10.96.0.55', DEAD);
    await lab.apply([endpointSlice('dns', ['10.244.1.54'], { ports })]);
    const { exitCode, stdout, stderr } = await remove(['dns', 'empty', '--yes', '-o', 'json']);
    const warnings = stderr.split('\n').slice(0, 2).sort();
    expect(warnings[0]).toMatch(/cannot help on node-1. The node's rules still send 10.96.0.53:53 to 10.244.1.53:5353/);
    expect(warnings[1]).toMatch(/cannot help on node-1. default\/empty has no serving endpoint/);
    expect({ exitCode, status: JSON.parse(stdout).status }).toEqual({ exitCode: 0, status: 'healthy' });
  });
});
