import { beforeAll, expect, it } from 'vitest';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { pod, service } from '../support/lab/index.ts';

for (const podNetwork of ['vxlan', 'calico'] as const) {
  describeCluster(`the lab's ${podNetwork} pod network`, () => {
    const lab = useLab({ podNetwork, clusterDns: true });
    const client = { pod: 'client' };
    let addresses: string[];

    beforeAll(async () => {
      await Promise.all([1, 2].map((n) => lab.addNode(n).then(() => lab.startProxy(n))));
      const web = service('web', { selector: { app: 'web' }, ipFamilyPolicy: 'RequireDualStack' });
      const [{ spec }] = await lab.apply([web, pod('web', { node: 2 }), pod('client', { node: 1 })]);
      addresses = spec.clusterIPs;
      await Promise.all([lab.waitForPod('client'), lab.waitForEndpoints('web', 1)]);
      await lab.startClusterDns({ node: 2 });
    });

    it('carries a name look-up and both families between nodes', async () => {
      expect(await lab.resolve(client, 'web')).toEqual(addresses);
      expect(await lab.resolve(client, 'nothing')).toEqual([]);
      for (const target of [`${addresses[0]}:80`, `[${addresses[1]}]:80`]) {
        expect(await lab.send(client, target)).toMatchObject({ server: 'web', client: expect.stringMatching(/244.1/) });
      }
    });

    it('loses in the switch what it is told to, and nothing else', async () => {
      const { status } = await lab.waitForPod('web');
      const crosses = async (bytes: number) =>
        (await lab.sh(1, `busybox ping -c 1 -W 1 -s ${bytes - 28} ${status.podIP}`, { reject: false })).exitCode === 0;
      const largest = podNetwork === 'vxlan' ? 1350 : 1400;
      await lab.dropInSwitch({ largerThan: 1400 });
      expect([await crosses(largest), await crosses(largest + 1)]).toEqual([true, false]);
      await lab.dropInSwitch({ from: 1, to: 2, match: 'udp dport 8472' });
      expect(await crosses(100)).toBe(podNetwork !== 'vxlan');
      await lab.restoreSwitch();
      expect(await crosses(1450)).toBe(true);
    });
  });
}
