// The canonical diff. Equal text is the common case, so a rule is parsed only when the other side lacks the same text.
import { diffArrays } from 'diff';
import type { LineParser } from './line.ts';
import { bareLine, DiffLine } from './line.ts';
import type { RuleBlock, RuleSection } from './sections.ts';
import type { BlockDifference, RuleLocation } from './types.ts';

/** What the comparison needs to know about the program that wrote the rules. */
export interface RuleLayout {
  /** Whether a jump target's name is enough to tell one rule from another. */
  isUniqueTarget(name: string): boolean;
  /** Whether the block's rules must come in the expected order. */
  isOrdered(place: RuleLocation): boolean;
  /** For a block whose order is mostly free: the rules that are still in a wrong position. */
  misplaced(place: RuleLocation, rules: readonly string[]): string[];
}

type RuleTexts = readonly string[];
type Edit = [sign: DiffLine['sign'], rule: string];

/** Past this many edits, finding the shortest diff costs more than it tells. */
const MAX_EDITS = 400;
const SHORT_LIST = 16;

function sameText(expected: RuleTexts, actual: RuleTexts): boolean {
  if (expected.length !== actual.length) return false;
  for (let index = 0; index < expected.length; index++) if (expected[index] !== actual[index]) return false;
  return true;
}

/** A set costs more to make than a short list does to search. */
function membership(rules: RuleTexts): (rule: string) => boolean {
  if (rules.length <= SHORT_LIST) return (rule) => rules.includes(rule);
  const set = new Set(rules);
  return (rule) => set.has(rule);
}

function keysOf(
  expected: RuleTexts,
  actual: RuleTexts,
  layout: RuleLayout,
  canonical: (rule: string) => string,
): [RuleTexts, RuleTexts] {
  const [isWanted, isFound] = [membership(expected), membership(actual)];
  const [absent, unwanted] = [expected.filter((rule) => !isFound(rule)), actual.filter((rule) => !isWanted(rule))];
  // However a rule is spelled, an equivalent rule jumps to the same chain.
  const mayHaveEquivalent = (rule: string): boolean => {
    const target = rule.slice(rule.lastIndexOf(' ') + 1);
    return !layout.isUniqueTarget(target) || unwanted.some((other) => other.includes(target));
  };
  if (absent.length === 0 || unwanted.length === 0) return [expected, actual];
  if (unwanted.length <= SHORT_LIST && !absent.some(mayHaveEquivalent)) return [expected, actual];
  const keyOf = (rule: string): string => (isWanted(rule) && isFound(rule) ? rule : canonical(rule));
  return [expected.map(keyOf), actual.map(keyOf)];
}

function signed(sign: DiffLine['sign'], rules: RuleTexts): Edit[] {
  return rules.map((rule) => [sign, rule]);
}

function orderedEdits(
  expected: RuleTexts,
  actual: RuleTexts,
  [expectedKeys, actualKeys]: [RuleTexts, RuleTexts],
): Edit[] {
  if (sameText(expectedKeys, actualKeys)) return [];
  const runs = diffArrays([...expectedKeys], [...actualKeys], { maxEditLength: MAX_EDITS });
  if (!runs) return [...signed('-', expected), ...signed('+', actual)];
  let [left, right] = [0, 0];
  return runs.flatMap(({ added, removed, count }) => {
    const rules = removed ? expected.slice(left, left + count) : actual.slice(right, right + count);
    if (!added) left += count;
    if (!removed) right += count;
    return signed(removed ? '-' : added ? '+' : ' ', rules);
  });
}

/** A side is undefined where the rule is absent. */
export interface AlignedRule {
  expected?: string;
  actual?: string;
  same: boolean;
}

/** The same diff in two columns: a removed rule stands beside the one that was added in its place. */
export function alignRules(expected: RuleTexts, actual: RuleTexts, canonical: (rule: string) => string): AlignedRule[] {
  const edits = orderedEdits(expected, actual, [expected.map(canonical), actual.map(canonical)]);
  const rows: AlignedRule[] = [];
  let [left, replaced] = [0, 0];
  for (const [sign, rule] of edits.length > 0 ? edits : signed(' ', actual)) {
    if (sign === ' ') replaced = rows.push({ expected: expected[left++], actual: rule, same: true });
    else if (sign === '-') rows.push({ expected: expected[left++], same: false });
    else {
      rows[replaced] = { ...rows[replaced], actual: rule, same: false };
      replaced++;
    }
  }
  return rows;
}

function surplus(rules: RuleTexts, keys: RuleTexts, otherKeys: RuleTexts): string[] {
  const left = new Map<string, number>();
  for (const key of otherKeys) left.set(key, (left.get(key) ?? 0) + 1);
  return rules.filter((_, index) => {
    const count = left.get(keys[index] as string) ?? 0;
    left.set(keys[index] as string, count - 1);
    return count <= 0;
  });
}

function editsOf(
  section: RuleSection,
  place: RuleLocation,
  expected: RuleTexts,
  actual: RuleTexts,
  layout: RuleLayout,
): Edit[] {
  if (expected.length === 0 || actual.length === 0) return [...signed('-', expected), ...signed('+', actual)];
  const keys = keysOf(expected, actual, layout, (rule) => section.canonical(rule, place.name));
  if (layout.isOrdered(place)) return orderedEdits(expected, actual, keys);
  const extra = surplus(actual, keys[1], keys[0]);
  const moved = layout.misplaced(place, actual).filter((rule) => !extra.includes(rule));
  return [...signed('-', [...surplus(expected, keys[0], keys[1]), ...moved]), ...signed('+', [...extra, ...moved])];
}

const plainChain: LineParser = () => bareLine('chain');
const declaration: LineParser = () => bareLine('declaration');

function compareBlocks(
  section: RuleSection,
  name: string,
  [expected, actual]: [RuleBlock | undefined, RuleBlock | undefined],
  layout: RuleLayout,
): BlockDifference | undefined {
  const sameTraits = expected && actual && section.traits(expected) === section.traits(actual);
  if (sameTraits && sameText(expected.rules, actual.rules)) return undefined;
  const { tool, family, table, kind } = section;
  const place: RuleLocation = { tool, family, table, kind, name };
  const lines: DiffLine[] = [];
  const declare = (sign: '-' | '+', block: RuleBlock | undefined): void => {
    const text = block && !sameTraits ? section.declaration(name, block) : undefined;
    const isPlainChain = block && kind === 'chain' && section.traits(block) === '';
    if (text) lines.push(new DiffLine(sign, text, '', isPlainChain ? plainChain : declaration));
  };
  declare('-', expected);
  declare('+', actual);
  for (const [sign, rule] of editsOf(section, place, expected?.rules ?? [], actual?.rules ?? [], layout)) {
    lines.push(new DiffLine(sign, section.command(name, rule), rule, section.parse));
  }
  if (lines.length === 0) return undefined;
  return { ...place, presence: expected && actual ? 'both' : expected ? 'expected' : 'actual', lines };
}

export function compareSections(
  expected: Map<string, RuleSection>,
  actual: Map<string, RuleSection>,
  layout: RuleLayout,
): BlockDifference[] {
  const differences: BlockDifference[] = [];
  for (const [key, section] of new Map([...actual, ...expected])) {
    const wanted = expected.get(key)?.blocks ?? new Map<string, RuleBlock>();
    const found = actual.get(key)?.blocks ?? new Map<string, RuleBlock>();
    const compare = (name: string, blocks: [RuleBlock | undefined, RuleBlock | undefined]): void => {
      const difference = compareBlocks(section, name, blocks, layout);
      if (difference) differences.push(difference);
    };
    let matched = 0;
    for (const [name, block] of wanted) {
      const counterpart = found.get(name);
      if (counterpart) matched++;
      compare(name, [block, counterpart]);
    }
    if (matched === found.size) continue;
    for (const [name, block] of found) if (!wanted.has(name)) compare(name, [undefined, block]);
  }
  return differences;
}
