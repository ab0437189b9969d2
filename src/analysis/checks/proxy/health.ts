import { replacedGap } from '../../../dataplane/carriers/index.ts';
import { answers } from '../../../dataplane/kube-proxy/discover/signs.ts';
import type { Gap } from '../../../model/evidence.ts';
import type { Check, NodeContext, Observation } from '../../types.ts';
import { undecidedBacklog } from './backlog.ts';
import { otherCarrier } from './carrier.ts';
import { syncFailing } from './failing.ts';
import { absent, crashLooping } from './presence.ts';
import { behind, unresponsive } from './stalled.ts';
import { cutOffFromApi, deadWatch } from './watch.ts';

/** Each would also show the symptoms of those after it, so only the first that fits is reported. */
const DIAGNOSES = [crashLooping, unresponsive, absent, syncFailing, cutOffFromApi, behind, deadWatch];

function firstDiagnosis(context: NodeContext): Observation | undefined {
  for (const diagnosis of DIAGNOSES) {
    const observation = diagnosis(context);
    if (observation) return observation;
  }
  return undefined;
}

function gapOf({ state }: NodeContext): Gap | undefined {
  if (state.metrics?.trim()) return undefined;
  const reason = `kube-proxy's metrics were not read${answers(state) || state.proxyLog ? '' : ', nor its log'}.`;
  return state.gaps.metrics ?? { reasonCode: 'not-collected', reason };
}

export const proxyHealth: Check<NodeContext> = {
  area: 'proxy',
  run(context) {
    const note = otherCarrier(context);
    const notes = note ? [note] : [];
    const notApplicable = replacedGap(context.profile, 'proxy-replaced');
    if (notApplicable) return { observations: notes, notApplicable };
    const diagnosis = firstDiagnosis(context);
    if (diagnosis) return { observations: [diagnosis, ...notes] };
    const undecided = undecidedBacklog(context);
    return { observations: notes, gap: undecided ?? gapOf(context), wantsAnotherReading: undecided !== undefined };
  },
};
