import { eventually, type Lab } from '../harness/index.ts';

/** With this, kube-proxy in IPVS mode logs the start and the end of each sync. */
export const LOG_SYNCS = '-v=4';
const QUIET_POLLS = 5;

async function syncsOf(lab: Lab, n: number): Promise<{ started: number; ended: number; failure?: string }> {
  const log = await lab.daemonLog(`proxy-${n}`);
  const count = (pattern: RegExp): number => log.match(pattern)?.length ?? 0;
  const failure = /^(F\d{4} |panic: ).*|^.*(command failed|Using iptables Proxier).*/m.exec(log)?.[0];
  return { started: count(/Syncing ipvs proxier rules/gi), ended: count(/syncProxyRules complete/gi), failure };
}

/**
 * Does something, then waits until kube-proxy in a VM has synced and come to rest. That takes half the syncs of
 * `waitForSync`. It may end too soon, which shows as differences, so it suits a run by hand and not CI.
 */
export async function untilIdle(
  lab: Lab,
  nodes: number[],
  cause: () => Promise<unknown>,
  restarts: boolean,
): Promise<void> {
  const before = await Promise.all(nodes.map(async (n) => (restarts ? 0 : (await syncsOf(lab, n)).ended)));
  await cause();
  await Promise.all(
    nodes.map(async (n, at) => {
      let [last, quiet] = [0, 0];
      const { failure } =
        (await eventually(
          async () => {
            const syncs = await syncsOf(lab, n);
            quiet = syncs.started === syncs.ended && syncs.ended === last ? quiet + 1 : 0;
            last = syncs.ended;
            return (syncs.failure !== undefined || (last >= before[at] + 2 && quiet >= QUIET_POLLS)) && syncs;
          },
          { timeout: 3_600_000, interval: 1000 },
        )) || {};
      if (failure) throw new Error(`kube-proxy on node-${n} failed: ${failure}`);
    }),
  );
}
