// Decides which backend, family and table each saved dump shows, and whether together they are whole.

import { FAMILIES, type Family } from '../../base/net/address.ts';
import { groupBy } from '../../base/util.ts';
import { hasProxyChains } from '../../dataplane/kube-proxy/render/names.ts';
import { type DumpedTable, parseIptablesCommands, parseIptablesSave } from '../../kernel/iptables/parse.ts';
import { parseIptablesList } from '../../kernel/iptables/parse-list.ts';
import type { Parsed, ParseProblem } from '../../kernel/parsed.ts';
import type { IptablesBackend, IptablesRules, IptablesTable } from '../../kernel/types.ts';
import type { Gap, NodeState } from '../../model/evidence.ts';
import { INCOMPATIBLE_TABLE, LEGACY_WARNING } from './clutter.ts';
import type { IptablesKind } from './hint.ts';
import { chooseOne, type DumpSection, gapOf, type Piece, pieceOf } from './section.ts';

/** One table, or with no `table` an output that held none. */
interface SavedDump {
  section: DumpSection;
  table?: DumpedTable | undefined;
  family: Family;
  /** Neither the table nor its file's name shows the family. */
  familyIsGuessed?: boolean;
  backend: IptablesBackend | undefined;
  flaw: ParseProblem | undefined;
}

export function iptablesKind(family: Family, backend: IptablesBackend): IptablesKind {
  return `${family === 'IPv6' ? 'ip6' : 'ip'}tables-${backend}`;
}

const TABLE_BY_BUILT_INS = new Map([
  ['INPUT OUTPUT POSTROUTING PREROUTING', 'nat'],
  ['OUTPUT POSTROUTING PREROUTING', 'nat'],
  ['FORWARD INPUT OUTPUT', 'filter'],
  ['FORWARD INPUT OUTPUT POSTROUTING PREROUTING', 'mangle'],
  ['OUTPUT PREROUTING', 'raw'],
]);

function nameTable(table: DumpedTable, section: DumpSection): void {
  if (table.name) return;
  const names = [...table.chains.keys()];
  const builtIns = names.filter((name) => table.chains.get(name)?.policy);
  const byContent = TABLE_BY_BUILT_INS.get(builtIns.sort().join(' '));
  if (!byContent) table.flaw ??= { line: table.line, code: 'filtered', cause: 'this is only a part of a table' };
  const likely = names.some((name) => /^KUBE-(SVC|SEP|EXT|MARK|POSTROUTING)|ROUTING$/.test(name)) ? 'nat' : undefined;
  table.name = section.hint.table === 'security' ? 'security' : (byContent ?? section.hint.table ?? likely ?? 'filter');
}

function familyOfRules(table: DumpedTable): Family | undefined {
  for (const { rules } of table.chains.values()) {
    for (const rule of rules) {
      const address = /(?:^| )(?:-[sd]|--to-destination) (\S+)/.exec(rule)?.[1];
      if (address) return /^[\d.]+([:/]|$)/.test(address) ? 'IPv4' : 'IPv6';
    }
  }
  return undefined;
}

function parse({ form, lines }: DumpSection): Parsed<DumpedTable[]> {
  if (form === 'iptables-commands') return parseIptablesCommands(lines);
  return form === 'iptables-list' ? parseIptablesList(lines) : parseIptablesSave(lines);
}

/** The kernel refuses a jump to a chain that does not exist, so a dump with one has lost lines. */
function signOfEditing(table: DumpedTable): ParseProblem | undefined {
  for (const { rules } of table.chains.values()) {
    for (const rule of rules) {
      if (rule.includes(' -A ') && / -j \S+.* -A /.test(rule)) {
        return { line: table.line, code: 'unreadable', cause: 'two rules of this table are joined in one line' };
      }
      const at = rule.lastIndexOf(' ') + 1;
      const isJump = rule.startsWith('KUBE-', at) && rule.startsWith('-j ', at - 3);
      if (!isJump || table.chains.has(rule.slice(at))) continue;
      const cause = `a rule of this table jumps to ${rule.slice(at)}, which is not in the dump`;
      return { line: table.line, code: 'filtered', cause };
    }
  }
  return undefined;
}

function entriesOf(section: DumpSection): SavedDump[] {
  const { value: tables, flaw } = parse(section);
  const { hint, trusted, warnings } = section;
  // Only the nft backend warns that legacy tables exist.
  const warned = warnings.map((line) => LEGACY_WARNING.exec(line)).find(Boolean);
  const backend = hint.backend ?? (warned ? 'nft' : undefined);
  const shown = tables.map((table) => table.family ?? familyOfRules(table));
  const family = hint.family ?? shown.find(Boolean) ?? (warned?.[1] ? 'IPv6' : 'IPv4');
  if (tables.length === 0) return [{ section, family, backend, flaw: section.flaw ?? flaw }];
  return tables.map((table, index) => {
    nameTable(table, section);
    if (trusted) return { section, table, family, backend, flaw };
    table.flaw ??= signOfEditing(table);
    return {
      section,
      table,
      familyIsGuessed: !shown[index] && !hint.family,
      family: shown[index] ?? family,
      backend: table.backend ?? backend,
      flaw,
    };
  });
}

/**
 * An IPv6 filter table often holds no address. So a table is IPv6 if the IPv6 dumps lack it and the IPv4 dumps have it
 * twice.
 */
function settleFamilies(entries: SavedDump[]): void {
  const has = (family: Family, table: DumpedTable | undefined): boolean =>
    entries.some((each) => each.family === family && each.table !== table && each.table?.name === table?.name);
  for (const entry of entries.toReversed()) {
    if (!entry.familyIsGuessed || entry.family !== 'IPv4' || !entries.some(({ family }) => family === 'IPv6')) continue;
    if (has('IPv4', entry.table) && !has('IPv6', entry.table)) entry.family = 'IPv6';
  }
}

/**
 * A dump that does not name its backend gets the backend of the most similar dump, or else a backend that has no dump.
 */
function backendFor(entry: SavedDump, ofFamily: SavedDump[]): IptablesBackend {
  if (entry.backend) return entry.backend;
  const named = ofFamily.filter((other) => other.backend);
  const shared = ({ table }: SavedDump): number =>
    table?.name === entry.table?.name
      ? [...(table?.chains.keys() ?? [])].filter((name) => entry.table?.chains.has(name)).length
      : 0;
  const filled = named.filter(({ table }) => table).sort((left, right) => shared(right) - shared(left));
  const similar =
    entry.section.form === 'iptables-save' && named.length > 0 && !filled.some(shared) ? undefined : filled[0];
  return similar?.backend ?? (named.some((other) => other.backend === 'nft') ? 'legacy' : 'nft');
}

/** A saved dump may be `-t nat` alone, or cut between two tables, and looks whole all the same. */
function missingTables(
  entries: SavedDump[],
  tables: Map<string, IptablesTable>,
  surelyAbsent: (table: string) => boolean,
): Gap | undefined {
  const missing = ['nat', 'filter'].filter((name) => !tables.has(name) && !surelyAbsent(name));
  const { section } = entries.at(-1) as SavedDump;
  if (missing.length === 0 || section.trusted) return undefined;
  const showsAll = entries.some(({ section: { hint, form } }) =>
    form === 'empty' ? !hint.table : form === 'iptables-save' && (hint.everything || (!hint.table && tables.size > 1)),
  );
  if (showsAll && ![...tables.values()].some(hasProxyChains)) return undefined;
  const cause = `the ${missing.join(' and ')} table${missing.length > 1 ? 's are' : ' is'} not in the dump`;
  return gapOf(section, { line: Math.max(0, section.lines.length - 1), code: 'filtered', cause });
}

const fingerprint = ({ chains }: IptablesTable): string =>
  [...chains]
    .map(([name, { rules }]) => `${name} ${rules.join('\n')}`)
    .sort()
    .join('\n');

/** `iptables -L` shows the least detail, so it is used only when there is no better dump. */
function bestTable(entries: SavedDump[]): Piece<IptablesTable> {
  const pieces = entries.map(({ section, table }) =>
    pieceOf(section, { value: table as DumpedTable, flaw: table?.flaw }),
  );
  const exact = pieces.filter(({ section, gap }) => section.form !== 'iptables-list' && !gap);
  return chooseOne<IptablesTable>(exact.length > 0 ? exact : pieces, fingerprint);
}

function incompatibleTable(
  entries: SavedDump[],
  tables: Map<string, IptablesTable>,
  isNative: (table: string) => boolean,
): Gap | undefined {
  for (const { section } of entries) {
    for (const warning of section.warnings) {
      const name = INCOMPATIBLE_TABLE.exec(warning)?.[1];
      if (!name || tables.has(name) || isNative(name)) continue;
      const cause = `iptables cannot print table ${name}, which was written by nft or a newer iptables`;
      return gapOf(section, { line: 0, code: 'unreadable', cause });
    }
  }
  return undefined;
}

function addBackend(state: NodeState, family: Family, backend: IptablesBackend, entries: SavedDump[]): void {
  const rules: IptablesRules = { family, tables: new Map() };
  const filled = entries.filter(({ table }) => table);
  let gap: Gap | undefined;
  for (const [name, ofTable] of groupBy(filled, ({ table }) => table?.name as string)) {
    const best = bestTable(ofTable);
    rules.tables.set(name, best.gap ? { chains: best.value.chains, partial: true } : { chains: best.value.chains });
    gap ??= best.gap;
  }
  if (entries.some((entry) => entry.backend)) rules.backend = backend;
  const toolVersion = filled.find(({ table }) => table?.toolVersion)?.table?.toolVersion;
  if (toolVersion) rules.toolVersion = toolVersion;
  const flawed = entries.find((entry) => entry.flaw && (entry.table || filled.length === 0));
  const inNft = (name: string): { chains: Map<string, unknown> } | undefined =>
    state.rules.nftables.find((table) => table.name === name && table.family === (family === 'IPv4' ? 'ip' : 'ip6'));
  const isNative = (name: string): boolean => {
    const table = inNft(name);
    return table !== undefined && !hasProxyChains(table);
  };
  const nftShowsNone = (name: string): boolean =>
    rules.backend === 'nft' && !state.gaps.nftables && (!inNft(name) || isNative(name));
  gap ??= flawed?.flaw && gapOf(flawed.section, flawed.flaw);
  gap ??= incompatibleTable(entries, rules.tables, isNative) ?? missingTables(entries, rules.tables, nftShowsNone);
  if (gap) state.gaps[iptablesKind(family, backend)] = gap;
  else delete state.gaps[iptablesKind(family, backend)];
  if (filled.length > 0 || !gap) state.rules.iptables.push(rules);
}

/** Call it once nftables is read: its listing shows which tables the nft backend has. */
export function addIptables(state: NodeState, sections: DumpSection[]): void {
  const entries = sections.flatMap(entriesOf);
  settleFamilies(entries);
  for (const family of FAMILIES) {
    const ofFamily = entries.filter((entry) => entry.family === family);
    const byBackend = groupBy(ofFamily, (entry) => backendFor(entry, ofFamily));
    for (const backend of ['nft', 'legacy'] as const) {
      const ofBackend = byBackend.get(backend);
      if (ofBackend) addBackend(state, family, backend, ofBackend);
    }
    const warned = byBackend
      .get('nft')
      ?.find(({ section }) => section.warnings.some((line) => LEGACY_WARNING.test(line)));
    if (!warned || byBackend.has('legacy')) continue;
    const kind = iptablesKind(family, 'legacy');
    const reason = `${warned.section.file} warns that legacy tables are present, and they were not saved. Add the output of ${kind}-save.`;
    state.gaps[kind] = { reasonCode: 'legacy-tables-present', reason };
  }
}
