// nftables sets and ipsets in one form. Plain keys are found by hashing; only ranges and wildcards are tried in turn.

import { pushTo } from '../../base/util.ts';
import { unquote } from '../nftables/words.ts';
import { type Elements, type Field, type Match, valueMatch } from '../rule.ts';
import type { IpSet } from '../types.ts';
import type { Chain } from './types.ts';

export interface Lookup {
  fields: Field[];
  elements: Elements;
}

export interface Pattern {
  matches: Match[];
  value: string;
}

/** Patterns by their first part when that is one address, and under the empty string otherwise. */
type Patterns = Map<string, Pattern[]>;

const PLAIN_KEY = /^(?:(?:[\d.]+|[\da-f]*:[\da-f:]*|tcp|udp|sctp)(?: \. |$))+$/;
const ONE_ADDRESS = /^(?:\d+\.\d+\.\d+\.\d+|[\da-f]*:[\da-f:]*)$/;

export function elementsOf(set: string | Elements, chain: Chain): Elements | undefined {
  return typeof set === 'string' ? chain.sets?.get(set)?.elements : set;
}

function compile({ fields, elements }: Lookup, skipPlain: boolean, byAddress: boolean): Patterns {
  const patterns: Patterns = new Map();
  const protocolAt = fields.indexOf('protocol');
  for (const [key, value] of elements) {
    const plain = skipPlain && PLAIN_KEY.test(key);
    if (plain && protocolAt < 0) continue;
    const parts = key.split(' . ');
    if (plain && !/^\d/.test(parts[protocolAt] ?? '')) continue;
    const matches = fields.map((field, at) => valueMatch(field, [unquote(parts[at] ?? '')]));
    const [first = ''] = parts;
    pushTo(patterns, byAddress && ONE_ADDRESS.test(first) ? first : '', { matches, value });
  }
  return patterns;
}

function membersOf({ members }: IpSet): Elements | undefined {
  const elements: Elements = new Map();
  for (const member of members) {
    if (member.includes('nomatch')) return undefined;
    const [key = ''] = member.split(' ');
    elements.set(key.replace(/,([a-z][a-z\d-]*):(?=\d+(?:,|$))/, ',$1,').replaceAll(',', ' . '), '');
  }
  return elements;
}

/** One node's sets, each prepared when a rule first asks for it. */
export class SetIndex {
  private readonly ipsets: Map<string, IpSet>;
  private readonly members = new Map<IpSet, Elements | undefined>();
  private readonly compiled = new Map<Elements, Map<string, Patterns>>();

  constructor(ipsets: Map<string, IpSet>) {
    this.ipsets = ipsets;
  }

  /** With `exact`, the caller has already looked for the packet's own key. `firstPart` is that key's, if it has one. */
  patternsOf(lookup: Lookup, exact: boolean, firstPart: string | undefined): Pattern[] {
    const byAddress = firstPart !== undefined && lookup.fields[0]?.endsWith('addr') === true;
    const forms = this.compiled.get(lookup.elements) ?? new Map<string, Patterns>();
    const key = `${exact} ${byAddress} ${lookup.fields}`;
    const patterns = forms.get(key) ?? compile(lookup, exact, byAddress);
    this.compiled.set(lookup.elements, forms.set(key, patterns));
    const general = patterns.get('') ?? [];
    return (byAddress && patterns.get(firstPart)?.concat(general)) || general;
  }

  /** Undefined for a set that was not read, or of a type that is not understood. */
  ipset(name: string, directions: string[]): Lookup | undefined {
    const set = this.ipsets.get(name);
    if (set && !this.members.has(set)) this.members.set(set, membersOf(set));
    const elements = set && this.members.get(set);
    if (!set || !elements) return undefined;
    const fields: Field[] = [];
    const [method, dimensions = ''] = set.type.split(':');
    for (const [at, dimension] of dimensions.split(',').entries()) {
      const side = directions[at] === 'src' ? 's' : 'd';
      if (directions[at] === undefined) return { fields, elements: new Map() };
      if (dimension === 'ip' || dimension === 'net') fields.push(`${side}addr`);
      else if (dimension !== 'port') return undefined;
      else if (method === 'bitmap') fields.push(`${side}port`);
      else fields.push('protocol', `${side}port`);
    }
    return { fields, elements };
  }
}
