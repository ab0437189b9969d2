// Whether a match holds for a packet: true, false, or undefined when what was read cannot tell.
import type { Field, Match, NameField, NumberField, Range } from '../kernel/rule.ts';
import type { Family } from '../net/address.ts';
import { linkFits } from './host.ts';
import type { Network } from './network.ts';
import { elementsOf, ipsetElements, type Lookup, patternsOf } from './sets.ts';
import type { Address, Chain, Hook, Link, Packet, Sender } from './types.ts';

/** What stays the same while a packet crosses one hook. */
export interface Scene {
  network: Network;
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

export type Answer = boolean | undefined;

const EPHEMERAL_PORTS: Range = { first: 32768n, last: 60999n };

function covers(outer: Range, inner: Range): boolean {
  return outer.first <= inner.first && inner.last <= outer.last;
}

function within(ranges: Range[], possible: Range, except: Range[] = []): Answer {
  if (ranges.some((range) => covers(range, possible))) return true;
  const touches = (range: Range): boolean =>
    range.first <= possible.last && possible.first <= range.last && !except.some((hole) => covers(hole, range));
  return ranges.some(touches) ? undefined : false;
}

function numberOf(field: NumberField, packet: Packet, scene: Scene): bigint | number {
  switch (field) {
    case 'daddr':
      return packet.destination.value;
    case 'dport':
      return packet.destination.port;
    case 'original-daddr':
      return scene.original.value;
    case 'original-dport':
      return scene.original.port;
    case 'saddr':
    case 'original-saddr':
      return scene.source.value;
    case 'sport':
    case 'original-sport':
      return scene.source.port;
    default:
      return packet[field];
  }
}

function rangeHolds(match: Match & { kind: 'range' }, packet: Packet, scene: Scene, chain: Chain): Answer {
  const { field, ranges, mask } = match;
  const { standsFor, port } = scene.sender;
  if (standsFor && !chain.own && field.endsWith('saddr')) return within(ranges, standsFor.within, standsFor.except);
  if (port === undefined && field.endsWith('sport')) return within(ranges, EPHEMERAL_PORTS);
  const plain = numberOf(field, packet, scene);
  const value = mask === undefined ? plain : BigInt(plain) & mask;
  for (const { first, last } of ranges) if (first <= value && value <= last) return true;
  return false;
}

function stateHolds(state: string, { tracking, translated, masqueraded }: Packet): Answer {
  if (state === 'dnat') return translated === 'dnat';
  if (state === 'snat') return masqueraded;
  if (['confirmed', 'assured', 'seen-reply'].includes(state)) return tracking === 'established';
  return state === (tracking === 'raw' ? 'invalid' : tracking);
}

function nameHolds(field: NameField, name: string, packet: Packet, scene: Scene): Answer {
  const { host } = scene.network;
  switch (field) {
    case 'protocol':
      return name === scene.protocol;
    case 'family':
      return name === scene.family.toLowerCase();
    case 'ct-state':
      return stateHolds(name, packet);
    case 'iif':
      return linkFits(scene.inLink, name);
    case 'oif': {
      const leaves = scene.hook !== 'prerouting' && scene.hook !== 'input';
      return linkFits(leaves ? host.linkTo(packet.destination.ip) : undefined, name);
    }
    case 'property':
      if (name === 'ipvs') return packet.translated === 'ipvs';
      return scene.sender.kind === 'pod' && scene.inLink ? 'names' in scene.inLink || undefined : false;
    default: {
      const { ip } = field === 'saddr-type' ? scene.source : packet.destination;
      return name === (host.isLocal(ip) ? 'local' : 'unicast');
    }
  }
}

/** The field as a set's key spells it, when it has exactly one value. */
function keyText(field: Field, packet: Packet, scene: Scene, chain: Chain): string | undefined {
  if (field === 'daddr') return packet.destination.ip;
  if (field === 'dport') return String(packet.destination.port);
  if (field === 'protocol') return scene.protocol;
  if (field === 'original-daddr') return scene.original.ip;
  if (field === 'original-dport') return String(scene.original.port);
  return field === 'saddr' && (chain.own || !scene.sender.standsFor) ? scene.source.ip : undefined;
}

/** The value of the element that certainly holds the packet, or else the values of those that may. */
export function lookUp(
  lookup: Lookup,
  packet: Packet,
  scene: Scene,
  chain: Chain,
): { value?: string; possible: string[] } {
  const parts = lookup.fields.map((field) => keyText(field, packet, scene, chain));
  const exact = !parts.includes(undefined);
  const value = exact ? lookup.elements.get(parts.join(' . ')) : undefined;
  if (value !== undefined) return { value, possible: [] };
  const possible = new Set<string>();
  for (const pattern of patternsOf(lookup, exact, parts[0])) {
    const answers = pattern.matches.map((match) => holds(match, packet, scene, chain));
    if (answers.every(Boolean)) return { value: pattern.value, possible: [] };
    if (!answers.includes(false)) possible.add(pattern.value);
  }
  return { possible: [...possible] };
}

function isMember(lookup: Lookup | undefined, packet: Packet, scene: Scene, chain: Chain): Answer {
  if (!lookup) return undefined;
  const { value, possible } = lookUp(lookup, packet, scene, chain);
  return value !== undefined || (possible.length > 0 ? undefined : false);
}

function plainlyHolds(match: Match, packet: Packet, scene: Scene, chain: Chain): Answer {
  const { remembered } = scene.sender;
  switch (match.kind) {
    case 'range':
      return rangeHolds(match, packet, scene, chain);
    case 'name': {
      let answer: Answer = false;
      for (const name of match.names) {
        const one = nameHolds(match.field, name, packet, scene);
        if (one) return true;
        if (one === undefined) answer = undefined;
      }
      return answer;
    }
    case 'ipset':
      return isMember(ipsetElements(scene.network.ipsets.get(match.set), match.directions), packet, scene, chain);
    case 'lookup': {
      if (remembered && typeof match.set === 'string' && match.set.startsWith('affinity-')) {
        return remembered.includes(match.set);
      }
      const elements = elementsOf(match.set, chain);
      return isMember(elements && { fields: match.fields, elements }, packet, scene, chain);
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
export function holds(match: Match, packet: Packet, scene: Scene, chain: Chain): Answer {
  const answer = plainlyHolds(match, packet, scene, chain);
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
