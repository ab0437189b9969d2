// Reads `iptables -L -n -v`, and respells each rule as `iptables-save` prints it.
import { parseCidr } from '../../base/net/address.ts';
import { badLine, type Lines, type Parsed, type ParseProblem } from '../parsed.ts';
import type { IptablesChain } from '../types.ts';
import { type DumpedTable, signOfCut } from './parse.ts';
import { respellExtensions } from './parse-list-extensions.ts';

const PROTOCOL_NAMES = new Map([
  ['0', 'all'],
  ['1', 'icmp'],
  ['4', 'ipencap'],
  ['6', 'tcp'],
  ['17', 'udp'],
  ['58', 'ipv6-icmp'],
  ['132', 'sctp'],
]);

const BUILT_IN_ORDER = ['PREROUTING', 'INPUT', 'FORWARD', 'OUTPUT', 'POSTROUTING'];

/** `all  --  REST`. IPv6 before 1.8.9 leaves the `opt` column blank. */
const AFTER_TARGET = String.raw`(!?(?:all|[a-z][a-z\d-]*|\d+))(?: *(--|-f|!f) +| {3,})(\S.*)$`;
/** A rule without a target leaves that column blank. A chain's name can look like a protocol, so both are tried. */
const COLUMNS = [new RegExp(`^()${AFTER_TARGET}`), new RegExp(String.raw`^(\S+) +${AFTER_TARGET}`)];

function option(flag: string, value: string, any: string[]): string[] {
  if (any.includes(value)) return [];
  return value.startsWith('!') ? [`! ${flag} ${value.slice(1)}`] : [`${flag} ${value}`];
}

function withPrefix(address: string): string {
  return address.includes('/') ? address : `${address}/${address.includes(':') ? 128 : 32}`;
}

interface Layout {
  /** How many columns of numbers come first. */
  numbers: number;
  verbose: boolean;
}

function respell(text: string, layout: Layout, table: DumpedTable): string | 'not-numeric' | undefined {
  const counters = new RegExp(`^\\s*(?:\\d+[KMGT]? +){${layout.numbers}}`).exec(text);
  if (!counters) return undefined;
  const rules = COLUMNS.map((columns) =>
    respellColumns(columns.exec(text.slice(counters[0].length)) ?? [], layout, table),
  );
  return rules.find((rule) => rule !== undefined && rule !== 'not-numeric') ?? rules.find(Boolean);
}

function respellColumns(found: string[], { verbose }: Layout, table: DumpedTable): string | 'not-numeric' | undefined {
  const [, target = '', number = '', fragment, tail = ''] = found;
  const columns = (verbose ? /^(\S+) +(\S+) +(\S+) +(\S+) *(.*)$/ : /^()()(\S+) +(\S+) *(.*)$/).exec(tail);
  if (!columns) return undefined;
  const [, input = '', output = '', source = '', destination = '', rest = ''] = columns;
  if (![source, destination].every((address) => parseCidr(address.replace('!', '')))) {
    return /^!?[a-z]/i.test(source) || /^!?[a-z]/i.test(destination) ? 'not-numeric' : undefined;
  }
  table.family ??= source.includes(':') ? 'IPv6' : 'IPv4';
  const protocol = number.replace(/\w+/, (name) => PROTOCOL_NAMES.get(name) ?? name);
  const { matches, targetOptions } = respellExtensions(rest.replace(/^\[goto\] */, ''), target);
  return [
    ...option('-s', withPrefix(source), ['0.0.0.0/0', '::/0']),
    ...option('-d', withPrefix(destination), ['0.0.0.0/0', '::/0']),
    ...option('-i', input, ['*', '']),
    ...option('-o', output, ['*', '']),
    ...option('-p', protocol, ['all']),
    ...(fragment === '-f' ? ['-f'] : fragment === '!f' ? ['! -f'] : []),
    ...matches,
    ...(target ? [`${rest.startsWith('[goto]') ? '-g' : '-j'} ${target}`] : []),
    ...targetOptions,
  ].join(' ');
}

/** Each chain's heading counts the rules that jump to it, which shows whether any were lost. */
function lostReference(
  table: DumpedTable,
  announced: Map<string, { count: number; line: number }>,
): ParseProblem | undefined {
  const seen = new Map<string, number>();
  for (const { rules } of table.chains.values()) {
    for (const rule of rules) {
      const target = /(?:^| )-[jg] (\S+)$/.exec(rule)?.[1];
      if (target) seen.set(target, (seen.get(target) ?? 0) + 1);
    }
  }
  for (const [name, { count, line }] of announced) {
    if ((seen.get(name) ?? 0) < count)
      return { line, code: 'filtered', cause: `rules that jump to ${name} are missing` };
  }
  return undefined;
}

function parseTable(lines: Lines, first: number, end: number): DumpedTable {
  const table: DumpedTable = { line: first, chains: new Map() };
  const references = new Map<string, { count: number; line: number }>();
  let chain: IptablesChain = { rules: [] };
  let layout: Layout | undefined;
  for (let line = first; line < end; line++) {
    const text = lines[line] as string;
    if (text === '' || text[0] === '#') continue;
    const [, name, policy, count] = /^Chain (\S+) \((?:policy (\w+)|(\d+) references)/.exec(text) ?? [];
    const [heading, numbered, counted] = /^\s*(num +)?(pkts +bytes +)?target +prot .*destination$/.exec(text) ?? [];
    if (name) {
      chain = policy ? { policy, rules: [] } : { rules: [] };
      table.chains.set(name, chain);
      if (count) references.set(name, { count: Number(count), line });
      layout = undefined;
    } else if (heading) {
      layout = { numbers: (numbered ? 1 : 0) + (counted ? 2 : 0), verbose: counted !== undefined };
      if (!counted)
        table.flaw ??= {
          line,
          code: 'ambiguous',
          cause: 'without -v, iptables -L hides the interfaces that rules match',
        };
    } else {
      const rule = layout && respell(text, layout, table);
      if (rule === 'not-numeric') table.flaw = { line, code: rule, cause: 'addresses and ports are given by name' };
      else if (rule === undefined) table.flaw ??= badLine(lines, line, 'a rule as iptables -L prints it');
      else chain.rules.push(rule);
    }
  }
  if (!layout) table.flaw ??= { line: end - 1, code: 'truncated', cause: 'the last chain has no column headings' };
  table.flaw ??= signOfCut(table, end - 1) ?? lostReference(table, references);
  return table;
}

/** Tables are not named. Each starts with its built-in chains, in the order in which a packet meets them. */
export function parseIptablesList(lines: Lines): Parsed<DumpedTable[]> {
  const starts: number[] = [];
  let lastRank = Number.POSITIVE_INFINITY;
  lines.forEach((text, line) => {
    const [, name, policy] = /^Chain (\S+) \((policy)?/.exec(text) ?? [];
    if (!name) return;
    const rank = policy ? BUILT_IN_ORDER.indexOf(name) : Number.POSITIVE_INFINITY;
    if (starts.length === 0 || (policy && rank <= lastRank)) starts.push(line);
    lastRank = rank;
  });
  return { value: starts.map((first, index) => parseTable(lines, first, starts[index + 1] ?? lines.length)) };
}
