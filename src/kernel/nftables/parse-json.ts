// Reads `nft -j list`, and respells it as `nft list` prints it.
import type { Parsed } from '../parsed.ts';
import type { NftSet, NftTable } from '../types.ts';
import { type Json, listOf, spellExpression, spellStatement } from './parse-json-rule.ts';
import { withNames } from './parse-numeric.ts';

function addElement(set: NftSet, element: Json): void {
  const [key, value] = set.valueType === undefined ? [element] : element;
  const text = spellExpression(key);
  set.elements.set(text, value === undefined ? '' : spellExpression(value));
  if (key.elem?.comment === undefined) return;
  set.elementComments ??= new Map();
  set.elementComments.set(text, String(key.elem.comment));
}

function readSet({ type, map, flags, timeout, comment, elem }: Json): NftSet {
  const spellType = (parts: Json): string => (parts.typeof ? spellExpression(parts.typeof) : listOf(parts).join(' . '));
  const set: NftSet = { keyType: spellType(type), flags: listOf(flags).map(String), elements: new Map() };
  if (map) set.valueType = spellType(map);
  if (timeout) set.timeoutSeconds = Number(timeout);
  if (comment) set.comment = String(comment);
  for (const element of listOf(elem)) addElement(set, element);
  return set;
}

function addRule(table: NftTable, { chain, expr, comment }: Json): void {
  const words = listOf(expr).map((statement) => spellStatement(statement, table.family));
  if (comment) words.push(`comment "${comment}"`);
  (table.chains.get(chain) as { rules: string[] }).rules.push(words.join(' '));
  // Older releases leave this flag out of JSON. A set that a rule updates has it.
  const updated = /\b(?:update|add) @(\S+)/.exec(words.join(' '))?.[1];
  const flags = table.sets.get(updated ?? '')?.flags;
  if (flags && !flags.includes('dynamic')) flags.unshift('dynamic');
}

function addItem(tables: Map<string, NftTable>, item: Json): void {
  const [kind, body] = Object.entries<Json>(item)[0] as [string, Json];
  if (!['table', 'chain', 'set', 'map', 'rule'].includes(kind)) return;
  const [family, name] = [String(body.family), String(kind === 'table' ? body.name : body.table)];
  // `nft -j list chain` prints no table.
  const table = tables.get(`${family} ${name}`) ?? {
    family,
    name,
    chains: new Map(),
    sets: new Map(),
    ...(kind !== 'table' && { partial: true }),
  };
  tables.set(`${family} ${name}`, table);
  const comment = body.comment ? { comment: String(body.comment) } : {};
  if (kind === 'table') Object.assign(table, comment, body.flags && { flags: listOf(body.flags).map(String) });
  else if (kind === 'rule') addRule(table, body);
  else if (kind !== 'chain') table.sets.set(String(body.name), readSet(body));
  else {
    const hook = {
      type: String(body.type),
      hook: String(body.hook),
      priority: Number(body.prio),
      policy: body.policy === 'drop' ? 'drop' : 'accept',
    } as const;
    table.chains.set(String(body.name), { rules: [], ...comment, ...(body.hook && { hook }) });
  }
}

export function parseNftJson(document: unknown): Parsed<NftTable[]> {
  const tables = new Map<string, NftTable>();
  let index = 0;
  try {
    for (const item of (document as Json).nftables) {
      addItem(tables, item);
      index++;
    }
  } catch {
    const value = [...tables.values()].map((table) => ({ ...table, partial: true }));
    return { value, flaw: { line: 0, code: 'unreadable', cause: `item ${index + 1} is not as nft -j prints it` } };
  }
  const value = [...tables.values()].map(withNames);
  if (!value.some(({ partial }) => partial)) return { value };
  return { value, flaw: { line: 0, code: 'filtered', cause: 'this is only a part of a table' } };
}
