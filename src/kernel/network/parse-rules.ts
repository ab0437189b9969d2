// Reads `ip rule`.
import { type Family, parseCidr } from '../../base/net/address.ts';
import { badLine, type Lines, type Parsed, type ParseProblem, wordsOf } from '../parsed.ts';
import { tableName } from './parse-routes.ts';
import type { RoutingRule } from './types.ts';
import { numberAfter, wordAfter } from './words.ts';

const REFUSALS = ['blackhole', 'unreachable', 'prohibit'] as const;
const OTHER_SELECTORS =
  /^(oif|tos|dscp|ipproto|sport|dport|uidrange|tun_id|flowlabel|suppress_ifgroup|\[other|\[l3mdev-table\])$/;

type Unplaced = Omit<RoutingRule, 'family'>;

function actionOf(words: string[]): Pick<RoutingRule, 'action' | 'table' | 'target'> | undefined {
  const refusal = REFUSALS.find((action) => words.includes(action));
  if (refusal) return { action: refusal };
  if (words.includes('nop') || words.includes('[l3mdev-table]')) return { action: 'nop' };
  if (words.includes('goto')) return { action: 'goto', target: numberAfter(words, 'goto') };
  const table = wordAfter(words, 'lookup');
  return table === undefined ? undefined : { action: 'lookup', table: tableName(table) };
}

function ruleOf(text: string): Unplaced | undefined {
  const [priority = '', ...words] = wordsOf(text);
  const action = actionOf(words);
  const [from, to] = ['from', 'to'].map((name) => {
    const word = wordAfter(words, name) ?? 'all';
    return word === 'all' ? undefined : (parseCidr(word) ?? null);
  });
  if (!/^\d+:$/.test(priority) || !action || from === null || to === null) return undefined;
  const [value, mask = 0xffffffff] = wordAfter(words, 'fwmark')?.split('/').map(Number) ?? [];
  return {
    priority: Number.parseInt(priority, 10),
    inverted: words[0] === 'not',
    from,
    to,
    inDevice: wordAfter(words, 'iif'),
    mark: value === undefined ? undefined : { value, mask },
    otherSelector: words.some((word) => OTHER_SELECTORS.test(word)),
    ...action,
    suppressPrefix: numberAfter(words, 'suppress_prefixlength'),
    text: `${priority} ${words.join(' ')}`,
  };
}

/** Nothing in a listing names its family. Only IPv4 starts out with a rule for the table `default`. */
function familyOfListing(rules: Unplaced[]): Family {
  const named = rules.map((rule) => (rule.from ?? rule.to)?.family).find(Boolean);
  return named ?? (rules.some(({ table }) => table === 'default') ? 'IPv4' : 'IPv6');
}

/** One listing, or one for each family. */
export function parseIpRule(lines: Lines): Parsed<RoutingRule[]> {
  const listings: Unplaced[][] = [];
  let flaw: ParseProblem | undefined;
  let lastLine = 0;
  lines.forEach((text, line) => {
    if (text === '') return;
    const rule = ruleOf(text);
    lastLine = line;
    if (!rule) flaw ??= badLine(lines, line, 'a routing rule');
    else if (rule.table === 'unspec')
      flaw ??= { line, code: 'unreadable', cause: "BusyBox's ip cannot print this rule" };
    else if (rule.priority >= (listings.at(-1)?.at(-1)?.priority ?? Number.POSITIVE_INFINITY))
      listings.at(-1)?.push(rule);
    else listings.push([rule]);
  });
  if (listings.some((rules) => !rules.some(({ table }) => table === 'main')))
    flaw ??= { line: lastLine, code: 'truncated', cause: 'no rule looks in the table main, so the output seems cut' };
  const value = listings.flatMap((rules) => {
    const family = familyOfListing(rules);
    return rules.map((rule) => ({ ...rule, family }));
  });
  return { value, flaw };
}
