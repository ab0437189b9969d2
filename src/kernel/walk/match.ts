// Whether a match holds for a packet: true, false, or undefined when what was read cannot tell.

import type { Family } from '../../base/net/address.ts';
import type { Field, Match, NameField, NumberField, Range } from '../rule.ts';
import { linkFits } from './host.ts';
import type { HookPipeline } from './network.ts';
import { elementsOf, ipsetElements, type Lookup, patternsOf } from './sets.ts';
import type { Address, Chain, Hook, Link, Packet, Sender } from './types.ts';

/** What stays the same while a packet crosses one hook. */
export interface MatchContext {
  pipeline: HookPipeline;
  sender: Sender;
  family: Family;
  /** In lower case. */
  protocol: string;
  source: Address;
  original: Address;
  hook: Hook;
  inLink: Link | undefined;
  /** Rules left to try before the walk gives up. */
  budget: { rules: number };
}

export type MatchResult = boolean | undefined;

const EPHEMERAL_PORTS: Range = { first: 32768n, last: 60999n };

function covers(outer: Range, inner: Range): boolean {
  return outer.first <= inner.first && inner.last <= outer.last;
}

function within(ranges: Range[], possible: Range, except: Range[] = []): MatchResult {
  if (ranges.some((range) => covers(range, possible))) return true;
  const touches = (range: Range): boolean =>
    range.first <= possible.last && possible.first <= range.last && !except.some((hole) => covers(hole, range));
  return ranges.some(touches) ? undefined : false;
}

function numberOf(field: NumberField, packet: Packet, context: MatchContext): bigint | number {
  switch (field) {
    case 'daddr':
      return packet.destination.value;
    case 'dport':
      return packet.destination.port;
    case 'original-daddr':
      return context.original.value;
    case 'original-dport':
      return context.original.port;
    case 'saddr':
    case 'original-saddr':
      return context.source.value;
    case 'sport':
    case 'original-sport':
      return context.source.port;
    default:
      return packet[field];
  }
}

function rangeHolds(
  match: Match & { kind: 'range' },
  packet: Packet,
  context: MatchContext,
  chain: Chain,
): MatchResult {
  const { field, ranges, mask } = match;
  const { standsFor, port } = context.sender;
  if (standsFor && !chain.own && field.endsWith('saddr')) return within(ranges, standsFor.within, standsFor.except);
  if (port === undefined && field.endsWith('sport')) return within(ranges, EPHEMERAL_PORTS);
  const plain = numberOf(field, packet, context);
  const value = mask === undefined ? plain : BigInt(plain) & mask;
  for (const { first, last } of ranges) if (first <= value && value <= last) return true;
  return false;
}

function stateHolds(state: string, { tracking, translated, masqueraded }: Packet): MatchResult {
  if (state === 'dnat') return translated === 'dnat';
  if (state === 'snat') return masqueraded;
  if (['confirmed', 'assured', 'seen-reply'].includes(state)) return tracking === 'established';
  return state === (tracking === 'raw' ? 'invalid' : tracking);
}

function nameHolds(field: NameField, name: string, packet: Packet, context: MatchContext): MatchResult {
  const { host } = context.pipeline;
  switch (field) {
    case 'protocol':
      return name === context.protocol;
    case 'family':
      return name === context.family.toLowerCase();
    case 'ct-state':
      return stateHolds(name, packet);
    case 'iif':
      return linkFits(context.inLink, name);
    case 'oif': {
      const leaves = context.hook !== 'prerouting' && context.hook !== 'input';
      return linkFits(leaves ? host.linkTo(packet.destination.ip) : undefined, name);
    }
    case 'property':
      if (name === 'ipvs') return packet.translated === 'ipvs';
      return context.sender.kind === 'pod' && context.inLink ? 'names' in context.inLink || undefined : false;
    default: {
      const { ip } = field === 'saddr-type' ? context.source : packet.destination;
      return name === (host.isLocal(ip) ? 'local' : 'unicast');
    }
  }
}

/** The field as a set's key spells it, when it has exactly one value. */
function keyText(field: Field, packet: Packet, context: MatchContext, chain: Chain): string | undefined {
  if (field === 'daddr') return packet.destination.ip;
  if (field === 'dport') return String(packet.destination.port);
  if (field === 'protocol') return context.protocol;
  if (field === 'original-daddr') return context.original.ip;
  if (field === 'original-dport') return String(context.original.port);
  return field === 'saddr' && (chain.own || !context.sender.standsFor) ? context.source.ip : undefined;
}

/** The value of the element that certainly holds the packet, or else the values of those that may. */
export function lookUp(
  lookup: Lookup,
  packet: Packet,
  context: MatchContext,
  chain: Chain,
): { value?: string; possible: string[] } {
  const parts = lookup.fields.map((field) => keyText(field, packet, context, chain));
  const exact = !parts.includes(undefined);
  const value = exact ? lookup.elements.get(parts.join(' . ')) : undefined;
  if (value !== undefined) return { value, possible: [] };
  const possible = new Set<string>();
  for (const pattern of patternsOf(lookup, exact, parts[0])) {
    const answers = pattern.matches.map((match) => holds(match, packet, context, chain));
    if (answers.every(Boolean)) return { value: pattern.value, possible: [] };
    if (!answers.includes(false)) possible.add(pattern.value);
  }
  return { possible: [...possible] };
}

function isMember(lookup: Lookup | undefined, packet: Packet, context: MatchContext, chain: Chain): MatchResult {
  if (!lookup) return undefined;
  const { value, possible } = lookUp(lookup, packet, context, chain);
  return value !== undefined || (possible.length > 0 ? undefined : false);
}

function plainlyHolds(match: Match, packet: Packet, context: MatchContext, chain: Chain): MatchResult {
  const { remembered } = context.sender;
  switch (match.kind) {
    case 'range':
      return rangeHolds(match, packet, context, chain);
    case 'name': {
      let answer: MatchResult = false;
      for (const name of match.names) {
        const one = nameHolds(match.field, name, packet, context);
        if (one) return true;
        if (one === undefined) answer = undefined;
      }
      return answer;
    }
    case 'ipset':
      return isMember(ipsetElements(context.pipeline.ipsets.get(match.set), match.directions), packet, context, chain);
    case 'lookup': {
      if (remembered && typeof match.set === 'string' && match.set.startsWith('affinity-')) {
        return remembered.includes(match.set);
      }
      const elements = elementsOf(match.set, chain);
      return isMember(elements && { fields: match.fields, elements }, packet, context, chain);
    }
    case 'remembered':
      return remembered?.includes(match.list) ?? false;
    case 'unknown':
      return undefined;
    default:
      return true;
  }
}

/** A `chance` holds: the caller splits the packets. */
export function holds(match: Match, packet: Packet, context: MatchContext, chain: Chain): MatchResult {
  const answer = plainlyHolds(match, packet, context, chain);
  return answer === undefined || !match.negated ? answer : !answer;
}

const FIELD_WORDS: Partial<Record<Field, string>> = {
  iif: 'the incoming interface',
  oif: 'the outgoing interface',
  saddr: 'the source address',
  sport: 'the source port',
  property: 'whether the packet was bridged',
};

/** What an undecided match depends on. */
export function doubtOf(match: Match): string {
  if (match.kind === 'unknown') return `\`${match.text}\``;
  if (match.kind === 'ipset') return `ipset ${match.set}`;
  if (match.kind === 'lookup' && typeof match.set === 'string') return `set @${match.set}`;
  const fields = match.kind === 'lookup' ? match.fields : 'field' in match ? [match.field] : [];
  return fields.map((field) => FIELD_WORDS[field] ?? field).join(' and ');
}
