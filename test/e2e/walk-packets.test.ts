import { beforeAll, describe, expect, it } from 'vitest';
import { checkRules, saved } from '../analysis/rules/evidence.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { addRemoteBackends, addSenders, compareWithPackets, startAndSync } from '../support/packets/packets.ts';
import { randomForeignRules, randomReplyRules, randomServices } from '../support/packets/random.ts';

const SEED = Number(process.env.WALK_SEED ?? 1);
const NODES = [
  ['iptables', 1, 16],
  ['nftables', 2, 16],
  ['ipvs', 3, 10],
];

describeCluster('real packets go where trace says', () => {
  const lab = useLab({ controllers: false });
  beforeAll(() => addRemoteBackends(lab));

  describe.each(NODES)('in %s mode', (mode, n, count) => {
    const services = randomServices(n, count, SEED * 10 + n);
    const objects = services.flatMap((service) => service.objects);
    let senders = [];

    beforeAll(async () => {
      await (mode === 'ipvs' ? lab.addVm(n) : lab.addHost(n));
      await lab.create(objects);
      senders = await addSenders(lab, n);
      await startAndSync(lab, n, mode);
      return async () => {
        await lab.stopProxy(n);
        await lab.delete(objects);
      };
    });

    it("under kube-proxy's rules alone", async () => {
      const { mismatches, tally } = await compareWithPackets(lab, n, senders, services, 2000);
      console.log(`Predictions tried in ${mode} mode:`, tally);
      expect(mismatches).toEqual([]);
      expect(tally.unknown).toBe(0);
      expect(Math.min(tally.forward, tally.masquerade, tally.reject + tally.drop)).toBeGreaterThan(0);
    });

    if (mode === 'ipvs')
      it('and faults in IPVS state are found', async () => {
        const dump = (await lab.on(n, 'ipvsadm', ['-Sn'])).stdout;
        const plain = services.flatMap(({ doors: [door], affinity, objects: [{ metadata }] }) => {
          const server = `-${door.protocol[0].toLowerCase()} ${door.ip}:${door.port}`;
          const real = new RegExp(`^-a ${server} -r (\\S+)`, 'm').exec(dump)?.[1];
          return real && !affinity ? [{ ...door, server, real, name: `default/${metadata.name}` }] : [];
        });
        const [weightless, unbound, unmarked, rescheduled] = plain;
        const member = `KUBE-CLUSTER-IP ${unmarked.ip},${unmarked.protocol.toLowerCase()}:${unmarked.port}`;
        await lab.sh(
          n,
          `ipvsadm -e ${weightless.server} -r ${weightless.real} -m -w 0
        ip address del ${unbound.ip}/32 dev kube-ipvs0
        ipset del ${member}
        ipvsadm -E ${rescheduled.server} -s lc`,
        );
        const { all, findings } = await checkRules(await saved(lab, n));
        expect(all).toEqual([
          `error rules-ipvs-zero-weight ${weightless.name}`,
          `error rules-missing ${[unbound.name, unmarked.name].sort()}`,
          `info rules-ipvs-scheduler ${rescheduled.name}`,
        ]);
        const fix = findings.find(({ code }) => code === 'rules-ipvs-zero-weight').next.find(({ changes }) => changes);
        await lab.sh(
          n,
          `${fix.command}; ip address add ${unbound.ip}/32 dev kube-ipvs0; ipset add ${member}; ipvsadm -E ${rescheduled.server} -s rr`,
        );
        expect((await checkRules(await saved(lab, n))).all).toEqual([]);
      });

    it("under others' random rules too, on requests and replies", async () => {
      const doors = services.flatMap((service) => service.doors);
      await lab.sh(n, randomForeignRules(n, doors, count * 3, SEED * 10 + n));
      await lab.sh(n, randomReplyRules(doors, count * 2, SEED * 10 + n));
      const { mismatches, tally } = await compareWithPackets(lab, n, senders, services, 15_000);
      console.log(`Predictions tried in ${mode} mode:`, tally);
      expect(mismatches).toEqual([]);
      expect(tally.unknown).toBeLessThan((tally.forward + tally.masquerade) / 4);
      expect(Math.min(tally.drop - tally.replies, tally.replies)).toBeGreaterThan(0);
    });
  });
});
