// One Service's rules on one node, each expected rule beside the actual one.
import { groupBy, unique } from '../../../base/util.ts';
import type { Ruleset } from '../../../kernel/types.ts';
import { type AlignedRule, alignRules } from '../compare/index.ts';
import type { RuleBlock, RuleSection } from '../compare/sections.ts';
import { sectionKey, sectionsOf } from '../compare/sections.ts';
import { familyRules } from './actual.ts';
import { expectedRules } from './index.ts';
import { isDedicated, orderingOf } from './layout.ts';
import type { Difference, Expectation, ExpectationContext } from './types.ts';

/** A heading, or a rule beside its counterpart. */
export type RulePair = { heading: string } | AlignedRule;

interface Sides {
  expected: RuleBlock | undefined;
  /** What is expected with no Service at all, and so is no Service's. */
  sharedRules: RuleBlock | undefined;
  actual: RuleBlock | undefined;
  differences: Difference[];
  ordered: boolean;
}

function blockPairs(
  section: RuleSection,
  name: string,
  { expected, sharedRules, actual, differences, ordered }: Sides,
): RulePair[] {
  const keyOf = (rule: string): string => section.canonical(rule, name);
  if (isDedicated({ tool: section.tool, name })) {
    const lines = (block?: RuleBlock): string[] =>
      block ? [section.traits(block), ...block.rules].filter(Boolean) : [];
    return alignRules(lines(expected), lines(actual), keyOf);
  }
  const shared = new Set(sharedRules?.rules);
  const own = (expected?.rules ?? []).filter((rule) => !shared.has(rule));
  const extra = new Set(
    differences.flatMap(({ lines }) => lines.flatMap(({ sign, rule }) => (sign === '+' ? rule : []))),
  );
  if (own.length === 0 && extra.size === 0) return [];
  const keys = new Set(own.map(keyOf));
  const found = (actual?.rules ?? []).filter((rule) => keys.has(keyOf(rule)) || extra.has(rule));
  // Where order does not matter, only a real difference should show as one.
  const order = (rules: string[]): string[] => (ordered ? rules : rules.toSorted());
  return alignRules(order(own), order(found), keyOf);
}

/** With no Service, the rules that all Services share. Blocks that differ come first. */
export function rulePairs(
  context: ExpectationContext,
  expectation: Expectation,
  service: string | undefined,
): RulePair[] {
  const { mode, backend, families, actual, differences } = expectation;
  const expected = expectedRules(context, (port) => port.service === service);
  const sharedRules = service === undefined ? undefined : expectedRules(context, () => false);
  const isOwn = ({ owners }: Difference): boolean =>
    service === undefined ? owners.length === 0 : owners.some((owner) => owner.service === service);
  const differing = groupBy(
    differences.filter(isOwn),
    (difference) => `${difference.family} ${sectionKey(difference)}`,
  );

  const blocks = families.flatMap(({ family }) => {
    const sections = (ruleset: Ruleset | undefined, from?: typeof backend): Map<string, RuleSection> =>
      ruleset ? sectionsOf(familyRules(ruleset, mode, family, from), family) : new Map();
    const [wanted, shared, found] = [sections(expected), sections(sharedRules), sections(actual, backend)];
    return [...new Map([...found, ...wanted])].flatMap(([key, section]) => {
      const byName = groupBy(differing.get(`${family} ${key}`) ?? [], ({ name }) => name);
      return unique([...(wanted.get(key)?.blocks.keys() ?? []), ...byName.keys()]).map((name) => {
        const own = byName.get(name) ?? [];
        const pairs = blockPairs(section, name, {
          expected: wanted.get(key)?.blocks.get(name),
          sharedRules: shared.get(key)?.blocks.get(name),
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
