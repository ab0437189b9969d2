// Runs checks once, on one reading.
import type { Area, Check, CheckResult, Observation } from '../analysis/types.ts';
import { messageOf } from '../base/errors.ts';
import type { Look } from './confirm.ts';

export type AreaOutcome = Pick<CheckResult, 'gap' | 'gapNodes' | 'notApplicable'>;

/** What the checks made of one reading of a node, or of the API's objects at one time. */
export interface CheckPass extends Look {
  observations: Observation[];
  areas: Map<Area, AreaOutcome>;
  /** The node was not reached. */
  unreached?: boolean;
}

export interface AreaResult extends CheckResult {
  area: Area;
}

/** A fault in one check costs that check's answer, and not the report. */
export function runCheck<Context, Result extends CheckResult>(
  { area, run }: Check<Context, Result>,
  context: Context,
): AreaResult & Partial<Result> {
  try {
    return { ...run(context), area };
  } catch (error) {
    const reason = `A check failed: ${messageOf(error)}. This is a bug in proxy-doctor; please report it with a capture.`;
    const failed: AreaResult = { area, observations: [], gap: { reasonCode: 'check-failed', reason } };
    return failed as AreaResult & Partial<Result>;
  }
}

export function passOf(results: AreaResult[]): CheckPass {
  const areas = new Map<Area, AreaOutcome>();
  for (const { area, gap, gapNodes, notApplicable } of results) {
    const before = areas.get(area);
    // An area's first check is its main one, and says whether the area applies.
    if (!before?.gap) areas.set(area, { gap, gapNodes, notApplicable: before ? before.notApplicable : notApplicable });
  }
  return {
    observations: results.flatMap(({ observations }) => observations),
    areas,
    wantsAnother: results.some(({ wantsAnotherReading }) => wantsAnotherReading),
    readAgainAfterMs: Math.max(0, ...results.map(({ readAgainAfterMs = 0 }) => readAgainAfterMs)),
  };
}

export function runChecks<Context>(checks: Check<Context>[], context: Context): CheckPass {
  return passOf(checks.map((check) => runCheck(check, context)));
}
