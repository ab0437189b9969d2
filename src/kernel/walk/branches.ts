// The branches that a packet may take through the rules, and how they split and merge.
import type { Choice } from './choices.ts';
import type { Hook, Packet, RuleStep, Trail } from './types.ts';

export interface Branch {
  packet: Packet;
  choice: Choice;
  /** The share of the packets, halved at each undecided match. It is for display, and decides nothing. */
  weight: number;
  /** It met an undecided match, so that another branch may be about the same packets. */
  doubtful: boolean;
  /** How many undecided matches it assumes to be true. */
  assumptions: number;
  trail: Trail | undefined;
  /** Set once its fate is known. `accept` ends one base chain only. */
  end: 'accept' | 'drop' | 'reject' | 'unknown' | 'gave-up' | undefined;
  /** Where it ended. */
  hook: Hook | undefined;
}

/** Beyond this many branches for the same packets, those that differ only in their marks are joined. */
const MAX_MARK_STATES = 16;

export function withPacket(branch: Branch, packet: Packet, end?: Branch['end']): Branch {
  const { choice, weight, doubtful, assumptions, trail } = branch;
  return { packet, choice, weight, doubtful, assumptions, trail, end, hook: undefined };
}

/** The branch after one more step. */
export function advance(branch: Branch, step: RuleStep, packet: Packet = branch.packet, end?: Branch['end']): Branch {
  const { location, text, number, does, chance, doubt } = step;
  const next = withPacket(branch, packet, end);
  next.trail = { location, text, number, does, chance, doubt, previous: branch.trail };
  return next;
}

/** The branch for the share of packets that got this result of a random choice. */
export function byChance(branch: Branch, probability: number, choice: Choice): Branch {
  const next = withPacket(branch, branch.packet);
  next.choice = choice;
  next.weight *= probability;
  return next;
}

/** One of several possible branches, when the evidence does not show which is taken. */
export function byGuess(branch: Branch, ways: number, assumed: 'match' | 'no-match'): Branch {
  const next = withPacket(branch, branch.packet);
  next.weight /= ways;
  next.doubtful = true;
  if (assumed === 'match') next.assumptions++;
  return next;
}

/**
 * A key for merging. Refusals by different rules stay apart, except undecided ones in one chain, as in a block list.
 */
export function endingOf({ end, trail }: Branch): string {
  if (!end || end === 'accept' || !trail) return `${end}`;
  const { store, table, name } = trail.location;
  return `${end} ${store} ${table} ${name} ${trail.doubt === undefined ? trail.number : '?'}`;
}

function stateWithoutMarks(branch: Branch): string {
  const { source, destination, tracking, translated, masqueraded } = branch.packet;
  const addresses = `${source.ip} ${destination.ip} ${destination.port}`;
  return `${branch.choice.id} ${endingOf(branch)} ${addresses} ${tracking} ${translated} ${masqueraded}`;
}

function wholeState(branch: Branch): string {
  const { mark, 'ct-mark': ctMark, unknownBits } = branch.packet;
  return `${stateWithoutMarks(branch)} ${mark} ${ctMark} ${unknownBits.mark} ${unknownBits['ct-mark']}`;
}

/** Keeps the steps of the branch with fewer assumptions. The bits in which their marks differ become unknown. */
function joined(one: Branch, other: Branch): Branch {
  const kept = other.assumptions < one.assumptions ? other : one;
  const differing = (field: 'mark' | 'ct-mark'): number =>
    (one.packet.unknownBits[field] | other.packet.unknownBits[field] | (one.packet[field] ^ other.packet[field])) >>> 0;
  const unknownBits = { mark: differing('mark'), 'ct-mark': differing('ct-mark') };
  const mark = (kept.packet.mark & ~unknownBits.mark) >>> 0;
  const ctMark = (kept.packet['ct-mark'] & ~unknownBits['ct-mark']) >>> 0;
  const packet = { ...kept.packet, mark, 'ct-mark': ctMark, unknownBits };
  return { ...kept, packet, weight: one.weight + other.weight };
}

function joinedBy(branches: Branch[], keyOf: (branch: Branch) => string): Branch[] {
  const states = new Map<string | Branch, Branch>();
  for (const branch of branches) {
    const key = branch.doubtful ? keyOf(branch) : branch;
    const existing = states.get(key);
    states.set(key, existing ? joined(existing, branch) : branch);
  }
  return [...states.values()];
}

/** Merges the branches that an undecided match split, if they now differ in nothing or only in marks. */
export function merged(branches: Branch[]): Branch[] {
  if (branches.length < 2 || !branches.some(({ doubtful }) => doubtful)) return branches;
  const distinct = joinedBy(branches, wholeState);
  if (distinct.length <= MAX_MARK_STATES) return distinct;
  const choices = new Set(distinct.map(({ choice }) => choice));
  return distinct.length > MAX_MARK_STATES * choices.size ? joinedBy(distinct, stateWithoutMarks) : distinct;
}
