import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually } from './eventually.ts';
import type { Lab } from './lab.ts';
import { endpointSlice, service } from './objects.ts';
import { type ProxySettings, runningProxies } from './proxy.ts';

export type Family = 'IPv4' | 'IPv6';

function dumpCommand({ mode, backend }: ProxySettings): string {
  if (mode === 'ipvs') return 'ipvsadm -Sn';
  if (mode === 'nftables') return 'nft list table ip kube-proxy; nft list table ip6 kube-proxy';
  // In a large cluster a deleted Service's own chain lingers.
  return `{ iptables-${backend}-save; ip6tables-${backend}-save; } | grep -v '^-A KUBE-SVC-'`;
}

/**
 * Waits until kube-proxy has acted on every Service and EndpointSlice written so far. Watches deliver in order, so
 * that is so once a marker Service has come into the rules and gone again.
 */
export async function waitForSync(lab: Lab, nodes: number[] | undefined, families: Family[]): Promise<void> {
  const proxies = runningProxies(lab);
  const id = randomInt(100, 255);
  const name = `sync-marker-${id}-${randomInt(1e6)}`;
  const backends = families.map((family) => (family === 'IPv4' ? `10.244.255.${id}` : `fd00:244:ffff::${id}`));
  const ipFamilyPolicy = families.length > 1 ? 'RequireDualStack' : 'SingleStack';
  const marker = service(name, { ipFamilies: families, ipFamilyPolicy });
  const slices = backends.map((address) => endpointSlice(name, [address]));

  const waitForCount = (addresses: string[], wanted: number) =>
    Promise.all(
      (nodes ?? [...proxies.keys()]).map((n) => {
        const settings = proxies.get(n);
        if (!settings) throw new Error(`node-${n} runs no kube-proxy`);
        const patterns = addresses.map((address) => `-e ${address}`).join(' ');
        const script = `{ ${dumpCommand(settings)}; } 2>/dev/null | grep -Fwo ${patterns}`;
        return eventually(
          async () => {
            const asked = Date.now();
            const { stdout } = await lab.on(n, 'sh', ['-c', script], { reject: false });
            if (new Set(stdout.match(/\S+/g)).size === wanted) return;
            const log = await lab.daemonLog(`proxy-${n}`).catch(() => '');
            // Under emulation a look is dear, and takes the processor from the sync that it waits for.
            if (lab.vmOf(n)) await sleep(3 * (Date.now() - asked));
            throw new Error(`kube-proxy on node-${n} did not sync\n${log.slice(-2000)}`);
          },
          lab.vmOf(n) ? { timeout: 600_000, interval: 1500 } : { timeout: 180_000, interval: 250 },
        );
      }),
    );

  await lab.api.create(slices);
  const [{ spec }] = await lab.api.create([marker]);
  const usesIpvs = (nodes ?? [...proxies.keys()]).some((n) => proxies.get(n)?.mode === 'ipvs');
  try {
    await waitForCount(backends, backends.length).finally(() => lab.api.delete(slices));
    // Two changes at once can leave one more IPVS sync running, which a reading would meet halfway.
    if (usesIpvs) await waitForCount(backends, 0);
  } finally {
    // The Service goes last. A change after it would cause one more sync, which could heal a fault that a test plants.
    await lab.api.delete([marker]);
  }
  await waitForCount(spec.clusterIPs, 0);
}
