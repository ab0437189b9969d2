// One node: read, detect, explain, and read again while something is in doubt.
import { NODE_CHECKS, NODE_EXPLAINERS } from '../../analysis/checks/index.ts';
import { summaryOf } from '../../analysis/summary.ts';
import type { NodeContext, NodeSummary } from '../../analysis/types.ts';
import { proxyTimings } from '../../dataplane/kube-proxy/discover/timing.ts';
import { type ConfirmationResult, confirm } from '../confirm.ts';
import { type LastReading, lastReadingOf } from '../open.ts';
import { type CheckPass, passOf, runCheck } from '../passes.ts';
import type { NodeProxy } from '../proxies.ts';
import type { Readings } from '../readings.ts';
import { checksOf, type Diagnosis } from './stage.ts';

/** All that is kept of a node. */
export interface NodeResult extends ConfirmationResult, NodeProxy {
  summary: NodeSummary;
  last: LastReading;
  notes: string[];
}

function checkNode(run: Diagnosis, context: NodeContext): CheckPass {
  const results = checksOf(NODE_CHECKS, run).map((check) => runCheck(check, context));
  for (const explainer of checksOf(NODE_EXPLAINERS, run)) {
    results.push(runCheck(explainer, { ...context, seen: results.flatMap(({ observations }) => observations) }));
  }
  return { ...passOf(results), unreached: context.state.via === undefined };
}

type Kept = Omit<NodeResult, keyof ConfirmationResult>;

/** A reading that failed takes nothing away from the one before. */
function keep(context: NodeContext, before: Kept | undefined): Kept {
  const { state, profile } = context;
  const proxy = before && !profile.mode ? before : { profile, timings: proxyTimings(state) };
  return {
    node: state.node,
    profile: proxy.profile,
    timings: proxy.timings,
    summary: before && state.via === undefined ? before.summary : summaryOf(context),
    last: lastReadingOf(context),
    notes: [...(before?.notes ?? []), ...state.notes],
  };
}

export async function examineNode(run: Diagnosis, node: string, readings: Readings): Promise<NodeResult> {
  let kept: Kept | undefined;
  const examine = (context: NodeContext): CheckPass => {
    const pass = checkNode(run, context);
    run.options.onReading?.(context);
    kept = keep(context, kept);
    return pass;
  };
  const lookAgain = async (atLeastMs: number): Promise<CheckPass | undefined> => {
    const context = await readings.again(atLeastMs);
    return context && examine(context);
  };
  const { observations, areas } = await confirm(examine(await readings.first()), lookAgain, run.matters);
  return { ...(kept as Kept), areas, observations: observations.map((observed) => ({ ...observed, nodes: [node] })) };
}
