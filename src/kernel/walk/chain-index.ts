// A long chain, such as the list of all Services, is indexed by destination so that a walk tries few of its rules.
import { pushTo } from '../../base/util.ts';
import type { Rule } from '../rule.ts';
import { addressOf } from './host.ts';
import { ruleAt } from './pipeline.ts';
import type { Chain, Packet } from './types.ts';

/** Shorter chains are tried rule by rule. */
const INDEXED_LENGTH = 48;
/** As iptables-save starts a rule for one IPv4 address. Seeing that saves parsing most of a large node's rules. */
const FOR_ONE_ADDRESS = /^-d (\d+\.\d+\.\d+\.\d+)\/32 -p /;

function onlyValue({ matches }: Rule, field: 'daddr' | 'dport'): bigint | undefined {
  for (const match of matches) {
    if (match.kind !== 'range' || match.field !== field || match.negated || match.mask !== undefined) continue;
    const [range, another] = match.ranges;
    if (range && !another && range.first === range.last) return range.first;
  }
  return undefined;
}

function indexKey(chain: Chain, at: number): string {
  const ip = FOR_ONE_ADDRESS.exec(chain.texts[at] as string)?.[1];
  if (ip) return `${addressOf({ ip, port: 0 }).value}:`;
  const rule = ruleAt(chain, at);
  return `${onlyValue(rule, 'daddr') ?? ''}:${onlyValue(rule, 'dport') ?? ''}`;
}

/** The positions of the rules that can match this destination. Undefined when all must be tried. */
export function candidates(chain: Chain, { destination: { value, port, standsFor } }: Packet): number[] | undefined {
  const isExact = chain.own || (port !== 0 && !standsFor);
  if (chain.texts.length < INDEXED_LENGTH || !isExact) return undefined;
  if (!chain.index) {
    chain.index = new Map();
    for (let at = 0; at < chain.texts.length; at++) pushTo(chain.index, indexKey(chain, at), at);
  }
  const keys = [`${value}:${port}`, `${value}:`, `:${port}`, ':'];
  return keys.flatMap((key) => chain.index?.get(key) ?? []).sort((left, right) => left - right);
}
