// kube-proxy receives changes and writes them, but one change never reached its rules.
import { listed } from '../../../base/util.ts';
import { clockText, processStartMs } from '../../../dataplane/kube-proxy/discover/progress.ts';
import { servicesInOtherState } from '../../../dataplane/kube-proxy/expect/other-state.ts';
import type { Observation } from '../../types.ts';
import { captureAndRestartSteps } from './effects.ts';
import { type SyncHealth, sameLoop } from './sync-health.ts';
import { CLOCK_SKEW_MS, changedAt } from './watch.ts';

/** If more Services than this are wrong, the cause is not one lost event. */
const MAX_SERVICES = 20;

/** At its start kube-proxy lists everything, so it can only have lost what changed later. */
function changedSinceStart({ context: { cluster }, metrics }: SyncHealth, key: string): boolean {
  const startedMs = processStartMs(metrics);
  const state = cluster.services.get(key);
  if (startedMs === undefined || !state?.service) return false;
  const edits = (state.service.metadata.managedFields ?? []).map(({ time }) => Date.parse(time ?? '') || 0);
  return Math.max(changedAt(state), ...edits) + CLOCK_SKEW_MS >= startedMs;
}

export function lostUpdate(health: SyncHealth): Observation | undefined {
  const { context, loops, earlierLoops, backlogs, harm } = health;
  const synced = loops.flatMap(({ syncedMs }) => syncedMs ?? []);
  if (synced.length === 0 || backlogs.length > 0 || harm.services.length === 0 || harm.services.length > MAX_SERVICES)
    return undefined;
  if (!harm.services.every((key) => changedSinceStart(health, key))) return undefined;
  // In IPVS mode a manual edit looks just like a lost update. But each sync undoes such an edit, so wait for one.
  const hasSyncedAgain = loops.every((loop) => (sameLoop(earlierLoops, loop) ?? loop).syncedMs !== loop.syncedMs);
  if (context.profile.mode === 'ipvs' && !hasSyncedAgain) return undefined;
  const expectation = context.analysis.expectation;
  if (expectation.differences.some(({ plumbing, residue }) => plumbing && !residue)) return undefined;
  const services = servicesInOtherState(context, expectation, harm.services);
  if (services.length < harm.services.length) return undefined;
  return {
    code: 'proxy-lost-update',
    ...harm,
    cause: 'lost update',
    summary: `kube-proxy syncs, but has lost an update of ${listed(services)}, so it keeps the old rules`,
    evidence: [
      `last successful sync ${clockText(Math.max(...synced))}, with no change waiting`,
      "the wrong rules are complete and look like kube-proxy's own; the other Services checked have correct rules",
    ],
    next: captureAndRestartSteps(context),
  };
}
