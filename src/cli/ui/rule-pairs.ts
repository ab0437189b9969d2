// One Service's rules on one node, each expected rule beside the actual one.
import { diffArrays } from 'diff';
import type { NodeContext } from '../../analysis/types.ts';
import { groupBy, unique } from '../../base/util.ts';
import {
  type RuleBlock,
  type RuleSection,
  sectionKey,
  sectionsOf,
} from '../../dataplane/kube-proxy/compare/sections.ts';
import { familyRules } from '../../dataplane/kube-proxy/expect/actual.ts';
import { expectationOf, expectedRules } from '../../dataplane/kube-proxy/expect/index.ts';
import { isDedicated, orderingOf } from '../../dataplane/kube-proxy/expect/layout.ts';
import type { Difference } from '../../dataplane/kube-proxy/expect/types.ts';
import type { Ruleset } from '../../kernel/types.ts';
import type { RulePair } from './cell-rows.ts';
import { WHOLE } from './grid.ts';

/** Past this many changed lines, aligning them takes seconds and helps nobody. */
const MAX_EDITS = 500;

function aligned(expected: string[], actual: string[], keyOf: (rule: string) => string): RulePair[] {
  const changes = diffArrays(expected.map(keyOf), actual.map(keyOf), { maxEditLength: MAX_EDITS }) ?? [
    { count: expected.length, removed: true, added: false },
    { count: actual.length, removed: false, added: true },
  ];
  const pairs: RulePair[] = [];
  let [left, right] = [0, 0];
  const take = (leftEnd: number, rightEnd: number, same: boolean): void => {
    while (left < leftEnd || right < rightEnd) {
      pairs.push({
        expected: left < leftEnd ? expected[left++] : undefined,
        actual: right < rightEnd ? actual[right++] : undefined,
        same,
      });
    }
  };
  let [removed, added] = [0, 0];
  for (const change of changes) {
    if (change.removed) removed += change.count;
    else if (change.added) added += change.count;
    else {
      take(left + removed, right + added, false);
      take(left + change.count, right + change.count, true);
      [removed, added] = [0, 0];
    }
  }
  take(left + removed, right + added, false);
  return pairs;
}

interface Sides {
  expected: RuleBlock | undefined;
  /** What is expected with no Service at all, and so is no Service's. */
  plumbing: RuleBlock | undefined;
  actual: RuleBlock | undefined;
  differences: Difference[];
  ordered: boolean;
}

function blockPairs(
  section: RuleSection,
  name: string,
  { expected, plumbing, actual, differences, ordered }: Sides,
): RulePair[] {
  const keyOf = (rule: string): string => section.canonical(rule, name);
  if (isDedicated({ tool: section.tool, name })) {
    const lines = (block?: RuleBlock): string[] =>
      block ? [section.traits(block), ...block.rules].filter(Boolean) : [];
    return aligned(lines(expected), lines(actual), keyOf);
  }
  const shared = new Set(plumbing?.rules);
  const own = (expected?.rules ?? []).filter((rule) => !shared.has(rule));
  const extra = new Set(
    differences.flatMap(({ lines }) => lines.flatMap(({ sign, text }) => (sign === '+' ? text : []))),
  );
  if (own.length === 0 && extra.size === 0) return [];
  const keys = new Set(own.map(keyOf));
  const found = (actual?.rules ?? []).filter((rule) => keys.has(keyOf(rule)) || extra.has(section.command(name, rule)));
  // Where order does not matter, only a real difference should show as one.
  const order = (rules: string[]): string[] => (ordered ? rules : rules.toSorted());
  return aligned(order(own), order(found), keyOf);
}

/** For WHOLE, the rules that all Services share. Blocks that differ come first. */
export function rulePairs(context: NodeContext, service: string): RulePair[] {
  const { mode, backend, families, actual, differences } = expectationOf(context);
  const expected = expectedRules(context, (port) => port.service === service);
  const plumbing = service === WHOLE ? undefined : expectedRules(context, () => false);
  const isOwn = ({ owners }: Difference): boolean =>
    service === WHOLE ? owners.length === 0 : owners.some((owner) => owner.service === service);
  const differing = groupBy(
    differences.filter(isOwn),
    (difference) => `${difference.family} ${sectionKey(difference)}`,
  );

  const blocks = families.flatMap(({ family }) => {
    const sections = (ruleset: Ruleset | undefined, from?: typeof backend): Map<string, RuleSection> =>
      ruleset ? sectionsOf(familyRules(ruleset, mode, family, from), family) : new Map();
    const [wanted, shared, found] = [sections(expected), sections(plumbing), sections(actual, backend)];
    return [...new Map([...found, ...wanted])].flatMap(([key, section]) => {
      const byName = groupBy(differing.get(`${family} ${key}`) ?? [], ({ name }) => name);
      return unique([...(wanted.get(key)?.blocks.keys() ?? []), ...byName.keys()]).map((name) => {
        const own = byName.get(name) ?? [];
        const pairs = blockPairs(section, name, {
          expected: wanted.get(key)?.blocks.get(name),
          plumbing: shared.get(key)?.blocks.get(name),
          actual: found.get(key)?.blocks.get(name),
          differences: own,
          ordered: orderingOf(mode).isOrdered({ ...section, name }),
        });
        const harmless = own.length > 0 && own.every(({ residue }) => residue) ? `(${own[0]?.residue}: no fault)` : '';
        const words = [section.tool, families.length > 1 && family, section.table, name, harmless];
        return { heading: words.filter(Boolean).join(' '), pairs, differs: own.length > 0 && !harmless };
      });
    });
  });
  return blocks
    .filter(({ pairs }) => pairs.length > 0)
    .sort((left, right) => Number(right.differs) - Number(left.differs))
    .flatMap(({ heading, pairs }) => [{ heading }, ...pairs]);
}
