// nft statements with a grammar of their own.
import { type Match, parseNumber, parseTcpFlags, type Rule, tcpFlagsMatch, valueMatch } from '../rule.ts';
import { unquote, type Words } from './words.ts';

const NAT_FLAGS = new Set(['random', 'fully-random', 'persistent', ',']);
const LOG_OPTIONS = new Set(['prefix', 'level', 'group', 'snaplen', 'queue-threshold']);
/** As nft lists an iptables target that it cannot translate. */
const PASSIVE_XT_TARGET = /^"?(?:N?F?LOG|TRACE|AUDIT|TCPMSS|CHECKSUM|TOS|DSCP|ECN|TTL|HL|CLASSIFY)"?$/;
const TCP_FLAG_WORD = /^(?:[(|,)]|fin|syn|rst|psh|ack|urg|ecn|cwr|0x[\da-f]+|\d+)+$/;
const ALL_TCP_FLAGS = 0xff;

/** `prefix "x" level info flags tcp sequence,options flags ip options flags all`. */
function skipLogOptions(words: Words): void {
  for (;;) {
    if (LOG_OPTIONS.has(words.peek())) words.position += 2;
    else if (words.take('flags')) {
      if (!words.take('tcp')) words.take('ip');
      do words.next();
      while (words.take(','));
    } else return;
  }
}

/** `packets 1 bytes 60`, `name "web"` or `name ip saddr map { ... }`. */
function skipCounterOptions(words: Words): void {
  while (words.take('packets') || words.take('bytes')) words.next();
  if (!words.take('name')) return;
  if (!words.peek().startsWith('"') && words.isAhead('map')) while (words.next() !== 'map');
  words.skip();
}

export function isPassiveXtTarget(words: Words): boolean {
  return words.peek() === 'xt' && words.peek(1) === 'target' && PASSIVE_XT_TARGET.test(words.peek(2));
}

/** Consumes a statement that neither decides nor changes anything that matters. */
export function readPassive(words: Words, rule: Rule): boolean {
  if (words.take('comment')) rule.comment = unquote(words.next());
  else if (words.take('counter')) skipCounterOptions(words);
  else if (words.take('log')) skipLogOptions(words);
  else if (words.take('last', 'used')) words.next();
  else if (words.take('flow') || words.take('meta', 'nftrace')) words.position += 2;
  else if (words.take('dup', 'to')) words.position += words.peek(1) === 'device' ? 3 : 1;
  else if (words.take('reset', 'tcp', 'option')) words.next();
  else if (words.take('delete')) {
    words.next();
    words.skip();
  } else if (isPassiveXtTarget(words)) words.position += 3;
  else if (NAT_FLAGS.has(words.peek())) words.next();
  else return false;
  return true;
}

function readFlagList(words: Words): number | undefined {
  const start = words.position;
  while (TCP_FLAG_WORD.test(words.peek())) words.next();
  return parseTcpFlags(words.since(start));
}

/** What follows `tcp flags`: `syn`, `! fin,rst`, `== syn`, `syn / syn,ack` or `& (syn | ack) != syn`. */
export function readTcpFlags(words: Words): Match | undefined {
  const isMasked = words.take('&');
  let mask = isMasked ? readFlagList(words) : ALL_TCP_FLAGS;
  const operator = /^(?:[!=]=|!)$/.test(words.peek()) ? words.next() : '';
  const flags = readFlagList(words);
  const hasMaskAfter = words.take('/');
  if (hasMaskAfter) mask = readFlagList(words);
  if (mask === undefined || flags === undefined) return undefined;
  // A bare list asks whether any of its flags is set.
  if (!isMasked && !hasMaskAfter && operator.length < 2) return tcpFlagsMatch(flags, 0, operator === '');
  return tcpFlagsMatch(mask, flags, operator.startsWith('!'));
}

/** What follows `ct state &` or `ct status &`: `dnat == dnat`, or `(established | related) != 0`. */
export function readMaskedState(words: Words): Match | undefined {
  const start = words.position;
  while (!words.done && words.peek() !== '==' && words.peek() !== '!=') words.next();
  const names = words.since(start).match(/[a-z-]+/g) ?? [];
  const isEqual = words.next() === '==';
  const value = words.next();
  if (parseNumber(value) === 0) return valueMatch('ct-state', names, isEqual);
  return names.length === 1 && value === names[0] ? valueMatch('ct-state', names, !isEqual) : undefined;
}

/** What follows `numgen random mod 100`: `< 20`, or one number. */
export function readChance(words: Words, modulus: number): Match | undefined {
  const operator = /^[<>]=?$/.test(words.peek()) ? words.next() : '==';
  const value = parseNumber(words.next());
  if (value === undefined || value >= modulus) return undefined;
  const counts: Record<string, number> = {
    '<': value,
    '<=': value + 1,
    '>': modulus - value - 1,
    '>=': modulus - value,
  };
  return { kind: 'chance', probability: (counts[operator] ?? 1) / modulus };
}

/** `fib saddr . mark . iif oif missing`, which newer releases spell `... check missing`. Consumes nothing else. */
export function readReversePath(words: Words): Match | undefined {
  const start = words.position;
  if (!words.take('fib', 'saddr')) return undefined;
  const keys: string[] = [];
  while (words.take('.')) keys.push(words.next());
  if (words.take('oif') || words.take('check')) {
    const isInverted = words.take('!=');
    const answer = words.next();
    const property = keys.includes('iif') ? 'strict-way-back' : 'way-back';
    if (/^(?:missing|exists|0)$/.test(answer))
      return valueMatch('property', [property], (answer === 'exists') === isInverted);
  }
  words.position = start;
  return undefined;
}
