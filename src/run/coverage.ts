import { AREAS, type Area } from '../analysis/types.ts';
import { groupBy } from '../base/util.ts';
import type { AreaOutcome } from './confirm.ts';
import type { Coverage } from './contract/report.ts';

export const REQUIRED_AREAS: readonly Area[] = ['rules', 'conntrack', 'endpoints'];

/** How each area fared on one node, or with no node in the API's objects. */
export interface NodeCoverage {
  node?: string;
  areas: Map<Area, AreaOutcome>;
}

function entryOf(check: Area, node: string | undefined, { gap, notApplicable }: AreaOutcome): Coverage {
  const state = gap ? 'not-checked' : notApplicable ? 'not-applicable' : 'checked';
  const why = gap ?? notApplicable;
  return {
    check,
    required: REQUIRED_AREAS.includes(check),
    nodes: node ? [node] : [],
    state,
    ...(why && { reasonCode: why.reasonCode, reason: why.reason }),
  };
}

/** Nodes that fared alike share an entry. */
export function coverageOf(places: NodeCoverage[], checked: readonly Area[], skipped: readonly Area[]): Coverage[] {
  return AREAS.flatMap((check): Coverage[] => {
    if (skipped.includes(check)) {
      const reason = 'Left out by --only or --skip.';
      return [{ check, required: false, nodes: [], state: 'not-checked', reasonCode: 'skipped', reason }];
    }
    if (!checked.includes(check)) return [];
    const entries = places.flatMap(({ node, areas }) => {
      const outcome = areas.get(check);
      return outcome ? [entryOf(check, node, outcome)] : [];
    });
    const alike = groupBy(entries, ({ state, reasonCode, reason }) => `${state} ${reasonCode} ${reason}`);
    return [...alike.values()].map((same) => ({ ...(same[0] as Coverage), nodes: same.flatMap(({ nodes }) => nodes) }));
  });
}
