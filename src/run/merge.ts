// One cause is one finding, however many Services and nodes it touches.
import { createHash } from 'node:crypto';
import { CATALOGUE, isAboutNodes } from '../checks/catalogue/index.ts';
import type { PortRef } from '../checks/types.ts';
import type { Finding } from '../report/types.ts';
import { compareText, counted, groupBy, listed, sortedUnique, unique } from '../util.ts';
import type { Sighting } from './confirm.ts';
import { nextCommands } from './next.ts';
import type { RunOptions } from './types.ts';

const MOST_EVIDENCE_LINES = 24;

type Group = [Sighting, ...Sighting[]];

/**
 * Keeps Services together only when the same nodes have them wrong. Otherwise a finding's lists would pair a Service
 * with a node on which it is fine. A finding about nodes stays one headline: its effects have the exact pairs.
 */
function splitByNodes(sightings: Sighting[]): Group[] {
  if (isAboutNodes((sightings as Group)[0].code)) return [sightings as Group];
  const subjectOf = (sighting: Sighting): string => sighting.services.join();
  const bySubject = [...groupBy(sightings, subjectOf).values()];
  const byNodes = groupBy(bySubject, (same) => sortedUnique(same.flatMap((sighting) => sighting.nodes)).join());
  return [...byNodes.values()].map((groups) => groups.flat() as Group);
}

function summaryOf(group: Group, services: string[]): string {
  const [first] = group;
  if (first.tally && services.length <= 1) {
    return first.tally.summarize(group.reduce((total, { tally }) => total + (tally?.count ?? 0), 0));
  }
  const others = new Set(group.map(({ summary }) => summary)).size - 1;
  if (others === 0) return first.summary;
  if (services.length <= 1 || isAboutNodes(first.code)) return `${first.summary} (and ${others} more like it)`;
  return `${CATALOGUE[first.code].title}: ${services.length > 3 ? counted(services.length, 'Service') : listed(services)}`;
}

function evidenceOf(group: Group, summary: string, nodes: string[]): string[] {
  const seenOn = new Map<string, string[]>();
  for (const sighting of group) {
    const ownSummary = sighting.tally || summary.startsWith(sighting.summary) ? [] : [sighting.summary];
    for (const line of [...ownSummary, ...sighting.evidence]) {
      const earlier = seenOn.get(line);
      if (earlier || seenOn.size < MOST_EVIDENCE_LINES)
        seenOn.set(line, unique([...(earlier ?? []), ...sighting.nodes]));
    }
  }
  return [...seenOn].map(([line, where]) => (where.length < nodes.length ? `${listed(where, 2)}: ${line}` : line));
}

function portsOf(group: Group): PortRef[] {
  const ports = new Map<string, PortRef>();
  for (const { name, protocol, family } of group.flatMap((sighting) => sighting.ports ?? [])) {
    ports.set(`${name} ${protocol} ${family}`, { name, protocol, family });
  }
  return [...ports].sort(([left], [right]) => compareText(left, right)).map(([, port]) => port);
}

function shortHash(parts: unknown[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 8);
}

function findingOf(group: Group, context: RunOptions['commandContext']): Finding {
  group.sort((left, right) => compareText(left.services[0] ?? '', right.services[0] ?? ''));
  const [{ code, severity, cause }] = group;
  const services = sortedUnique(group.flatMap((sighting) => sighting.services));
  const nodes = sortedUnique(group.flatMap((sighting) => sighting.nodes));
  const summary = summaryOf(group, services);
  return {
    id: shortHash([code, severity, cause, isAboutNodes(code) ? [] : services, nodes]),
    causeId: shortHash([code, cause]),
    code,
    severity,
    confirmed: group.every((sighting) => sighting.confirmed),
    services,
    ports: portsOf(group),
    nodes,
    summary,
    evidence: evidenceOf(group, summary, nodes),
    next: nextCommands(group, nodes, context),
  };
}

export function mergeSightings(sightings: Sighting[], context: RunOptions['commandContext']): Finding[] {
  const byCause = groupBy(sightings, ({ code, severity, cause }) => `${code} ${severity} ${cause}`);
  return [...byCause.values()].flatMap(splitByNodes).map((group) => findingOf(group, context));
}
