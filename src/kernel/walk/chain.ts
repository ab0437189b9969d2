// Packets through one chain and those that it jumps to.

import { memoize, pushTo } from '../../base/util.ts';
import { parseNftValue } from '../nftables/rule.ts';
import type { Action, Match, Rule } from '../rule.ts';
import { addressOf } from './host.ts';
import { doubtOf, holds, lookUp, type MatchContext } from './match.ts';
import { ruleAt } from './network.ts';
import { advance, byChance, byGuess, isDoubtful, merged, withPacket } from './paths.ts';
import { elementsOf } from './sets.ts';
import type { Branch, Chain, Packet, RuleStep } from './types.ts';

/** Shorter chains are tried rule by rule. */
const INDEXED_LENGTH = 48;
/** The kernel refuses loops, but a saved file may hold one. */
const DEEPEST_JUMP = 64;
/** Ways through one chain that differ in state because of undecided matches. */
const MAX_WAYS = 64;
const MAX_RANDOM_CHOICES = 100_000;

interface Visit {
  chain: Chain;
  context: MatchContext;
  depth: number;
  /** Paths that go on to the next rule. */
  next: Branch[];
  /** Paths that have returned from the chain or ended in it. */
  left: Branch[];
}

function onlyValue({ matches }: Rule, field: 'daddr' | 'dport'): bigint | undefined {
  for (const match of matches) {
    if (match.kind !== 'range' || match.field !== field || match.negated || match.ranges.length !== 1) continue;
    const [range] = match.ranges;
    if (range && range.first === range.last) return range.first;
  }
  return undefined;
}

/** As iptables-save starts a rule for one IPv4 address. Seeing that saves parsing most of a large node's rules. */
const FOR_ONE_ADDRESS = /^-d (\d+\.\d+\.\d+\.\d+)\/32 -p /;

function indexKey(chain: Chain, at: number): string {
  const ip = FOR_ONE_ADDRESS.exec(chain.texts[at] as string)?.[1];
  if (ip) return `${addressOf({ ip, port: 0 }).value}:`;
  const rule = ruleAt(chain, at);
  return `${onlyValue(rule, 'daddr') ?? ''}:${onlyValue(rule, 'dport') ?? ''}`;
}

const indexOf = memoize((chain: Chain): Map<string, number[]> => {
  const index = new Map<string, number[]>();
  for (let at = 0; at < chain.texts.length; at++) pushTo(index, indexKey(chain, at), at);
  return index;
});

/** The rules of a long chain that can match this destination. */
function candidates(chain: Chain, { destination: { value, port } }: Packet): number[] {
  const index = indexOf(chain);
  const keys = [`${value}:${port}`, `${value}:`, `:${port}`, ':'];
  return keys.flatMap((key) => index.get(key) ?? []).sort((left, right) => left - right);
}

function changed(action: Action, packet: Packet, context: MatchContext): Packet {
  switch (action.kind) {
    case 'mark': {
      const taken = action.from ? packet[action.from] & (action.take ?? 0) : 0;
      return { ...packet, [action.field]: ((packet[action.field] & action.keep) ^ taken ^ action.flip) >>> 0 };
    }
    case 'notrack':
      return packet.tracking === 'raw' ? { ...packet, tracking: 'untracked' } : packet;
    case 'remember':
      return { ...packet, remembers: [...packet.remembers, action.list] };
    case 'snat':
      return { ...packet, masqueraded: true };
    case 'dnat':
    case 'redirect': {
      const loopback = context.family === 'IPv4' ? '127.0.0.1' : '::1';
      const here = (): string =>
        context.hook === 'output' ? loopback : context.pipeline.host.sourceFor(context.source.ip);
      const ip = action.kind === 'dnat' ? (action.ip ?? packet.destination.ip) : here();
      return {
        ...packet,
        translated: 'dnat',
        destination: addressOf({ ip, port: action.port ?? packet.destination.port }),
      };
    }
    default:
      return packet;
  }
}

function givenUp(paths: Branch[], location: Chain, doubt: string): Branch {
  const [first] = paths as [Branch];
  const weight = paths.reduce((sum, path) => sum + path.weight, 0);
  return advance({ ...first, weight }, { location, text: '', does: 'unknown', doubt }, first.packet, 'unknown');
}

function enter(action: Action & { chain: string }, path: Branch, step: RuleStep, visit: Visit): void {
  const target = visit.chain.neighbour(action.chain);
  if (visit.depth >= DEEPEST_JUMP) {
    visit.left.push(givenUp([path], visit.chain, 'a loop of jumps'));
    return;
  }
  if (!target) {
    // Old releases leave this chain, and the rule that drops what it marks, to the kubelet.
    if (action.chain === 'KUBE-MARK-DROP') perform({ kind: 'drop' }, path, step, visit);
    else perform({ kind: 'unknown', text: `${action.kind} ${action.chain}` }, path, step, visit);
    return;
  }
  const entering = advance(path, step);
  for (const back of runChain(target, entering, visit.context, visit.depth + 1)) {
    if (back.end || action.kind === 'goto') visit.left.push(back);
    // A jump to a chain in which nothing matched is not worth a step.
    else visit.next.push(back === entering && step.doubt === undefined ? path : back);
  }
}

function performMap(action: Action & { kind: 'map' }, path: Branch, step: RuleStep, visit: Visit): void {
  const { chain, context } = visit;
  const { key, gives } = action;
  const elements = elementsOf(action.set, chain);
  if (!elements || (typeof key === 'number' && key > MAX_RANDOM_CHOICES)) {
    perform({ kind: 'unknown', text: 'a map that could not be read' }, path, step, visit);
    return;
  }
  const follow = (value: string | undefined, way: Branch, more?: Partial<RuleStep>): void => {
    if (value === undefined) visit.next.push(way);
    else perform(parseNftValue(value, gives), way, { ...step, ...more }, visit);
  };
  if (typeof key === 'number') {
    const counts = new Map<string | undefined, number>();
    let unmapped = key;
    for (const [numbers, value] of elements) {
      const [first = 0, last = first] = numbers.split('-').map(Number);
      const count = Math.max(0, Math.min(last, key - 1) - first + 1);
      if (count > 0) counts.set(value, (counts.get(value) ?? 0) + count);
      unmapped -= count || 0;
    }
    if (unmapped > 0) counts.set(undefined, unmapped);
    for (const [value, count] of counts) {
      follow(value, byChance(path, count / key, chain, `${step.number} ${value}`), { chance: count / key });
    }
    return;
  }
  const { value, possible } = lookUp({ fields: key, elements }, path.packet, context, chain);
  const way = byGuess(path, possible.length + 1);
  for (const other of possible)
    follow(other, way, { doubt: doubtOf({ kind: 'lookup', fields: key, set: action.set }) });
  follow(value, way);
}

/** Carries out a rule's last action. */
function perform(action: Action, path: Branch, matched: RuleStep, visit: Visit): void {
  const step = matched.does === action.kind ? matched : { ...matched, does: action.kind };
  switch (action.kind) {
    case 'jump':
    case 'goto':
      enter(action, path, step, visit);
      return;
    case 'map':
      performMap(action, path, step, visit);
      return;
    case 'return':
      visit.left.push(advance(path, step));
      return;
    case 'accept':
    case 'drop':
    case 'reject':
      visit.left.push(advance(path, step, path.packet, action.kind));
      return;
    case 'dnat':
    case 'redirect':
    case 'snat':
      visit.left.push(advance(path, step, changed(action, path.packet, visit.context), 'accept'));
      return;
    case 'unknown':
      visit.left.push(advance(byGuess(path, 2), { ...step, doubt: `\`${action.text}\`` }, path.packet, 'unknown'));
      visit.next.push(byGuess(path, 2));
      return;
    default:
      visit.next.push(advance(path, step, changed(action, path.packet, visit.context)));
  }
}

function affinitySeconds(match: Match, chain: Chain): number | undefined {
  if (match.kind === 'remembered') return match.seconds;
  const isAffinity = match.kind === 'lookup' && typeof match.set === 'string' && match.set.startsWith('affinity-');
  return isAffinity ? (chain.sets?.get(match.set as string)?.timeoutSeconds ?? Number.POSITIVE_INFINITY) : undefined;
}

function applyRule(index: number, arriving: Branch, visit: Visit): void {
  const { chain, context } = visit;
  const { matches, actions } = ruleAt(chain, index);
  const last = actions[actions.length - 1];
  let doubt: string | undefined;
  let chance: number | undefined;
  let seconds: number | undefined;
  for (const match of matches) {
    const answer = holds(match, arriving.packet, context, chain);
    if (answer === false) return void visit.next.push(arriving);
    if (answer === undefined) doubt ??= doubtOf(match);
    if (match.kind === 'chance') chance = (chance ?? 1) * match.probability;
    seconds ??= affinitySeconds(match, chain);
  }
  if (!last || chance === 0) return void visit.next.push(arriving);
  const step: RuleStep = {
    location: chain,
    text: chain.texts[index] as string,
    number: index + 1,
    does: last.kind,
    chance,
    doubt,
  };
  let path = arriving;
  if (doubt !== undefined) {
    path = byGuess(path, 2);
    visit.next.push(advance(path, { ...step, does: 'continue', chance: undefined }));
  }
  if (chance !== undefined && chance < 1) {
    visit.next.push(byChance(path, 1 - chance, chain, -1 - index));
    path = byChance(path, chance, chain, index);
  }
  if (seconds !== undefined) path = withPacket(path, { ...path.packet, affinitySeconds: seconds });
  for (let at = 0; at < actions.length - 1; at++)
    path = withPacket(path, changed(actions[at] as Action, path.packet, context));
  perform(last, path, step, visit);
}

/** Gives every way out of the chain. Those with no `end` return to the caller. */
export function runChain(chain: Chain, entering: Branch, context: MatchContext, depth = 0): Branch[] {
  const visit: Visit = { chain, context, depth, next: [entering], left: [] };
  const indexes = chain.texts.length < INDEXED_LENGTH ? undefined : candidates(chain, entering.packet);
  const count = indexes?.length ?? chain.texts.length;
  for (let at = 0; at < count && visit.next.length > 0; at++) {
    const arriving = merged(visit.next);
    visit.next = [];
    context.budget.rules -= arriving.length;
    const isTooWide =
      arriving.length > MAX_WAYS &&
      arriving.filter(isDoubtful).length > MAX_WAYS * new Set(arriving.map(({ randomChoices }) => randomChoices)).size;
    if (isTooWide || context.budget.rules < 0)
      visit.left.push(givenUp(arriving, chain, 'more undecided rules than can be followed'));
    else for (const path of arriving) applyRule(indexes?.[at] ?? at, path, visit);
  }
  return merged(visit.left.length === 0 ? visit.next : visit.left.concat(visit.next));
}
