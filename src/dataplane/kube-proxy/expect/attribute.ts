// Gives each difference its owners, splitting shared chains and sets by owner.

import type { DiffLine, ParsedLine } from '../compare/line.ts';
import type { BlockDifference, RuleLocation } from '../compare/types.ts';
import type { ProxyMode } from '../config/types.ts';
import type { PortId } from '../plan/types.ts';
import { isPortChain } from '../render/names.ts';
import { type Clues, cluesOf, namedByNftObject, serverClues } from './clues.ts';
import { holdsPortEntries, isDedicated } from './layout.ts';
import type { Owners } from './owners.ts';
import type { Difference, RuleDestination } from './types.ts';

const firstOf = (...choices: (() => PortId[])[]): PortId[] => {
  for (const choice of choices) {
    const ids = choice();
    if (ids.length > 0) return ids;
  }
  return [];
};

const keyOf = (ids: PortId[]): string => ids.map(({ service, name }) => `${service}:${name}`).join(' ');

export function changeOf(lines: DiffLine[]): Difference['change'] {
  if (!lines.some(({ sign }) => sign === '+')) return 'missing';
  return lines.some(({ sign }) => sign === '-') ? 'altered' : 'extra';
}

function differenceOf(
  block: BlockDifference,
  lines: DiffLine[],
  owners: PortId[],
  found: RuleDestination[],
): Difference {
  const { tool, family, table, kind, name } = block;
  const destinations = found.length > 1 ? [...new Map(found.map((to) => [JSON.stringify(to), to])).values()] : found;
  return { tool, family, table, kind, name, change: changeOf(lines), lines, owners, destinations };
}

function ownersOfEntry(block: BlockDifference, line: ParsedLine, clues: Clues, owners: Owners): PortId[] {
  const named = (): PortId[] => owners.ofName(clues.named);
  const matched = (): PortId[] => owners.ofMatch(clues);
  const byAddress = (): PortId[] => owners.ofAddress(clues);
  if (block.tool === 'iptables') {
    const byTarget = (): PortId[] => line.references.filter(isPortChain).flatMap((to) => owners.ofIptablesChain(to));
    return firstOf(named, matched, byTarget, byAddress);
  }
  // If an element leads to another Service's chain, it belongs to the Service whose frontend it matches.
  return firstOf(matched, named, byAddress);
}

/** What an entry is for, when no Service owns it. Undefined for a line that is no entry. */
function subjectOf(
  { tool }: BlockDifference,
  { ip, destination, healthCheckPort }: Clues,
): string | number | undefined {
  return destination?.ip ?? destination?.port ?? (healthCheckPort || (tool === 'iptables' ? undefined : ip));
}

function splitByOwner(block: BlockDifference, owners: Owners): Difference[] {
  const groups = new Map<unknown, { ids: PortId[]; lines: DiffLine[]; destinations: RuleDestination[] }>();
  for (const line of block.lines) {
    const clues = cluesOf(block, line.parsed);
    const ids = ownersOfEntry(block, line.parsed, clues, owners);
    const key = keyOf(ids) || subjectOf(block, clues);
    const group = groups.get(key) ?? { ids, lines: [], destinations: [] };
    groups.set(key, group);
    group.lines.push(line);
    if (clues.destination && !clues.hairpin) group.destinations.push(clues.destination);
  }
  return Array.from(groups, ([key, { ids, lines, destinations }]) => ({
    ...differenceOf(block, lines, ids, destinations),
    plumbing: key === undefined,
  }));
}

function ofDedicated(block: BlockDifference, owners: Owners): Difference {
  if (block.tool === 'nftables')
    return differenceOf(block, block.lines, owners.ofName(namedByNftObject(block.name)), []);
  if (block.tool === 'ipvs') {
    const clues = serverClues(block);
    const ids = firstOf(
      () => owners.ofMatch(clues),
      () => owners.ofAddress(clues),
    );
    return differenceOf(block, block.lines, ids, clues.destination ? [clues.destination] : []);
  }
  const byComment = (): PortId[] => {
    const names = block.lines.flatMap(({ parsed }) => cluesOf(block, parsed).named ?? []);
    return owners.ofName(names.find(({ protocol }) => protocol) ?? names[0]);
  };
  const ids = block.presence === 'actual' ? byComment() : owners.ofIptablesChain(block.name);
  return differenceOf(block, block.lines, ids, []);
}

const blockKey = ({ table, name }: Pick<RuleLocation, 'table' | 'name'>): string => (table ? `${table} ${name}` : name);

/**
 * An unexpected chain or set matters only if a rule refers to it. It then gets the owners of that rule.
 */
function followReferences(differences: Difference[], surplus: Map<string, Difference[]>): void {
  const unreached = new Map(surplus);
  const leftovers = new Set([...surplus.values()].flat());
  const queue = unreached.size > 0 ? differences.filter((difference) => !leftovers.has(difference)) : [];
  for (const referrer of queue) {
    for (const line of referrer.lines) {
      for (const name of line.sign === '+' ? line.parsed.references : []) {
        // A name in a rule is a chain or set of the same table, or else an ipset.
        const inTable = blockKey({ table: referrer.table, name });
        const key = unreached.has(inTable) ? inTable : blockKey({ name });
        for (const reached of unreached.get(key) ?? []) {
          if (isDedicated(reached) && referrer.owners.length > 0) reached.owners = referrer.owners;
          queue.push(reached);
        }
        unreached.delete(key);
      }
    }
  }
  for (const difference of [...unreached.values()].flat()) difference.residue = 'unreferenced';
}

/**
 * A `cluster-ips` element of a deleted Service has no name. It gets the owners of other differences with that address.
 */
function attributeBareAddresses(differences: Difference[]): void {
  const orphans = differences.filter(({ owners, name }) => owners.length === 0 && name === 'cluster-ips');
  if (orphans.length === 0) return;
  const byIp = new Map(differences.flatMap(({ destinations, owners }) => destinations.map(({ ip }) => [ip, owners])));
  for (const orphan of orphans) {
    const [ip] = orphan.lines[0]?.parsed.key ?? [];
    orphan.owners = (ip && byIp.get(ip)) || [];
  }
}

function isSurplus(block: BlockDifference): boolean {
  const hooked = block.kind === 'chain' && block.lines[0]?.parsed.kind !== 'chain';
  return block.presence === 'actual' && (block.kind === 'chain' || block.kind === 'set') && !hooked;
}

export function attribute(blocks: BlockDifference[], owners: Owners, mode: ProxyMode): Difference[] {
  const surplus = new Map<string, Difference[]>();
  const differences = blocks.flatMap((block) => {
    const parts = isDedicated(block)
      ? [ofDedicated(block, owners)]
      : holdsPortEntries(block, mode)
        ? splitByOwner(block, owners)
        : [{ ...differenceOf(block, block.lines, [], []), plumbing: true }];
    if (isSurplus(block)) surplus.set(blockKey(block), parts);
    return parts;
  });
  followReferences(differences, surplus);
  attributeBareAddresses(differences);
  return differences;
}
