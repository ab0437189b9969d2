import { expectedRules } from '../../src/expect/index.ts';
import { printIpsets } from '../../src/kernel/ipset/print.ts';
import { openRun, readContext } from '../../src/run/open.ts';
import { sourceFromFiles } from '../../src/snapshot/load/index.ts';
import type { Lab } from '../harness/index.ts';

/**
 * kube-proxy runs `ipset` once for each member, which under emulation takes minutes. So the sets start as the
 * generator has them. That hides no mistake: each sync adds what is missing and deletes what is extra.
 */
export async function prefillSets(lab: Lab, n: number, version: string, objects: string): Promise<void> {
  const run = await openRun(sourceFromFiles({ 'objects.json': objects }), { overrides: { mode: 'ipvs', version } });
  const { ipsets } = expectedRules(await readContext(run, `node-${n}`), () => true);
  await lab.on(n, 'ipset', ['restore', '-exist'], { input: `flush\n${printIpsets(ipsets).join('\n')}\n` });
}
