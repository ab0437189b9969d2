import { groupBy } from '../../base/util.ts';
import { parseNftText } from '../../kernel/nftables/parse.ts';
import { parseNftJson } from '../../kernel/nftables/parse-json.ts';
import type { Parsed, ParseProblem } from '../../kernel/parsed.ts';
import type { NftTable } from '../../kernel/types.ts';
import type { Gap, NodeState } from '../../model/evidence.ts';
import { iptablesKind } from './iptables.ts';
import { parseJson } from './json.ts';
import { chooseOne, type DumpSection, gapOf, type Piece, pieceOf } from './section.ts';

function parse({ form, lines }: DumpSection): Parsed<NftTable[]> {
  if (form !== 'json') return parseNftText(lines);
  const { value, flaw } = parseJson(lines);
  return flaw ? { value: [], flaw } : parseNftJson(value);
}

/** `nft list chain`, and grep, leave a table that closes properly but refers to what it does not hold. */
function missingPart(table: NftTable): ParseProblem | undefined {
  if (table.name !== 'kube-proxy') return undefined;
  const flaw = (cause: string): ParseProblem => ({
    line: 0,
    code: 'filtered',
    cause: `table ${table.family} ${table.name} ${cause}`,
  });
  if (table.chains.size + table.sets.size === 1) return flaw('shows a single chain or set');
  const texts = [...table.chains.values()].map(({ rules }) => rules as Iterable<string>);
  for (const group of texts.concat([...table.sets.values()].map(({ elements }) => elements.values()))) {
    for (const text of group) {
      for (const [, chain, set] of text.matchAll(/"[^"]*"|\b(?:jump|goto) ([^\s,]+)|@([a-z][\w-]{2}[^\s,]*)/g)) {
        if (chain ? !table.chains.has(chain) : set && !table.sets.has(set)) {
          return flaw(`refers to ${chain ?? set}, which is not in the dump`);
        }
      }
    }
  }
  return undefined;
}

const fingerprint = ({ chains, sets }: NftTable): string =>
  [
    ...[...chains].map(([name, { rules }]) => `${name} ${rules.join('\n').replace(/packets \d+ bytes \d+/g, '')}`),
    ...[...sets].map(
      ([name, { flags, elements }]) => `${name} ${flags.includes('dynamic') ? '' : [...elements].sort()}`,
    ),
  ]
    .sort()
    .join('\n');

function tablesOf(section: DumpSection, { value, flaw }: Parsed<NftTable[]>): Piece<NftTable>[] {
  return value.map((table) =>
    pieceOf(section, { value: table, flaw: table.partial ? flaw : section.trusted ? undefined : missingPart(table) }),
  );
}

export function addNftables(state: NodeState, sections: DumpSection[]): Gap | undefined {
  const dumps = sections.map((section) => ({ section, parsed: parse(section) }));
  const pieces = dumps.flatMap(({ section, parsed }) => tablesOf(section, parsed));
  let gap: Gap | undefined;
  for (const ofTable of groupBy(pieces, ({ value }) => `${value.family} ${value.name}`).values()) {
    const best = chooseOne(ofTable, fingerprint);
    if (best.gap) best.value.partial = true;
    state.rules.nftables.push(best.value);
    gap ??= best.gap;
  }
  const gaps = dumps.map(({ section, parsed }) => pieceOf(section, parsed).gap);
  if (gaps.every(Boolean) || sections[0]?.trusted) gap ??= gaps.find(Boolean);
  if (gap || state.rules.nftables.length > 1 || sections.some(({ hint }) => hint.everything)) return gap;
  return gapOf(sections[0] as DumpSection, {
    line: 0,
    code: 'filtered',
    cause: 'this is one table, not the whole ruleset',
  });
}

/** `nft list ruleset > FILE` leaves an empty file when nft crashes, too. */
export function missingRuleset({ rules }: NodeState, sections: DumpSection[]): Gap | undefined {
  const holdsRules = rules.iptables.some(
    ({ backend, tables }) =>
      backend === 'nft' &&
      [...tables.values()].some(({ chains }) => [...chains.values()].some((chain) => chain.rules.length > 0)),
  );
  if (!holdsRules || !sections.every(({ form, trusted }) => form === 'empty' && !trusted)) return undefined;
  const cause = 'the file is empty, although iptables keeps rules in nftables';
  return sections[0] && gapOf(sections[0], { line: 0, code: 'truncated', cause });
}

const IPTABLES_TABLES = new Set(['filter', 'nat', 'mangle', 'raw', 'security']);

/** nft prints such rules without their comments and most matches, so they are of no use here. */
function writtenByIptables({ chains }: NftTable): boolean {
  return [...chains].some(([name, { rules }]) => name.startsWith('KUBE-') || rules.some((rule) => /\bxt /.test(rule)));
}

/**
 * The nft backend of iptables keeps its rules in nftables. Those copies are dropped, so that no rule is walked twice.
 */
export function dropIptablesMirrors(state: NodeState): void {
  state.rules.nftables = state.rules.nftables.filter((table) => {
    if (!IPTABLES_TABLES.has(table.name) || (table.family !== 'ip' && table.family !== 'ip6')) return true;
    const family = table.family === 'ip' ? 'IPv4' : 'IPv6';
    const iptablesTable = state.rules.iptables
      .find((rules) => rules.family === family && rules.backend !== 'legacy')
      ?.tables.get(table.name);
    if (iptablesTable) {
      const hasOwnHook = [...table.chains].some(([name, { hook }]) => hook && !iptablesTable.chains.has(name));
      for (const name of iptablesTable.chains.keys())
        if (iptablesTable.chains.get(name)?.policy) table.chains.delete(name);
      return hasOwnHook;
    }
    if (!writtenByIptables(table)) return true;
    const kind = iptablesKind(family, 'nft');
    if (!state.gaps[kind] || state.gaps[kind].reasonCode === 'not-collected') {
      const reason = `nftables holds the iptables table ${table.name}, which only ${kind}-save can show. Add its whole output.`;
      state.gaps[kind] = { reasonCode: 'nft-tables-present', reason };
    }
    return false;
  });
}
