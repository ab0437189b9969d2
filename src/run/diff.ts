// The `diff` subcommand's result: each node's differences, less those that a second reading does not repeat.

import type { NodeContext } from '../analysis/types.ts';
import { compareText, sortedUnique } from '../base/util.ts';
import { replacedGap } from '../dataplane/carriers/index.ts';
import type { Difference } from '../dataplane/kube-proxy/expect/types.ts';
import type { ServiceScope } from '../model/scope.ts';
import { type Comparison, confirm, type Look } from './confirm.ts';
import type { DiffEntry, DiffReport, NodeDiff } from './contract/diff.ts';
import { eachNode } from './each-node.ts';
import { departedNodes, leftOutNotes } from './left-out.ts';
import { earlyNote, sampleNotes } from './notes.ts';
import type { Run } from './open.ts';
import { readingsOf } from './readings.ts';

/** The node's plumbing concerns every Service. An entry with no owner concerns whoever asks about its address. */
function concerns({ owners, destinations, plumbing }: Difference, scope: ServiceScope): boolean {
  if (scope.everything || plumbing || owners.some((owner) => scope.includes(owner.service, owner))) return true;
  return destinations.some(({ ip = '', port, protocol }) => scope.includesAddress(ip, port, protocol));
}

function entryOf({ tool, family, table, kind, name, change, owners, residue, lines }: Difference): DiffEntry {
  const services = sortedUnique(owners.map(({ service }) => service));
  return { tool, family, table, kind, name, change, services, residue, lines };
}

const orderOf = ({ services, family, tool, table, name }: DiffEntry): string =>
  `${services[0] ?? ''} ${family} ${tool} ${table} ${name}`;

function diffOf(context: NodeContext): NodeDiff {
  const { state, profile, scope } = context;
  const known = {
    node: state.node,
    mode: profile.mode,
    version: profile.mode && profile.release.text,
    confirmed: false,
  };
  const replaced = replacedGap(profile, 'replaced');
  if (replaced) return { ...known, state: 'not-applicable', ...replaced, differences: [] };
  const { differences, gap } = context.analysis.expectation;
  const entries = differences.filter((difference) => concerns(difference, scope)).map(entryOf);
  entries.sort((left, right) => compareText(orderOf(left), orderOf(right)));
  return { ...known, state: gap ? 'not-checked' : 'checked', ...gap, differences: entries };
}

/** During a rollout a stuck Service's rules are wrong in a new way each time, so its name is what must repeat. */
function subjectsOf({ residue, services, family, table, name }: DiffEntry): string[] {
  return residue ? [] : services.length > 0 ? services : [`${family} ${table} ${name}`];
}

interface DiffLook extends Look {
  diff: NodeDiff;
}

const DIFFERENCES: Comparison<DiffLook, DiffEntry> = {
  itemsOf: ({ diff }) => diff.differences,
  matters: ({ residue }) => !residue,
  sharedWith(others) {
    const seen = new Set(others.flatMap(subjectsOf));
    return (entry) => (subjectsOf(entry).some((subject) => seen.has(subject)) ? entry : undefined);
  },
  // A reading that sees less is not used at all.
  isBlind: () => false,
};

async function diffNode(run: Run, node: string): Promise<{ diff: NodeDiff; notes: string[] }> {
  const readings = readingsOf(run, node);
  const notes: string[] = [];
  const first = { diff: await readings.first().then((context) => run.compute(() => diffOf(context))) };
  const lookAgain = async (): Promise<DiffLook | undefined> => {
    const later = await readings.again(0);
    if (!later) return undefined;
    if (later.early) notes.push(`${node}: ${earlyNote(later.context.lagBudgetMs)}`);
    const diff = await run.compute(() => diffOf(later.context));
    const seesLess = diff.state === 'not-checked' && diff.reasonCode !== first.diff.reasonCode;
    return seesLess ? undefined : { diff, early: later.early };
  };
  const { last, items } = await confirm<DiffLook, DiffEntry>(first, lookAgain, DIFFERENCES);
  const confirmed = last !== first && items.every(({ item, confirmed }) => confirmed || item.residue);
  return { diff: { ...last.diff, differences: items.map(({ item }) => item), confirmed }, notes };
}

export async function diffNodes(run: Run): Promise<DiffReport> {
  const compared = await eachNode(run, (node) => diffNode(run, node));
  const departed = await departedNodes(run);
  const nodes = compared.map(({ diff }) => diff).filter(({ node }) => !departed.includes(node));
  const differs = nodes.some(({ differences }) => differences.some(({ residue }) => !residue));
  const unread = run.gap !== undefined || nodes.some(({ state }) => state === 'not-checked');
  return {
    schemaVersion: 1,
    status: differs ? 'problems' : unread ? 'incomplete' : 'healthy',
    nodes,
    notes: [
      ...run.source.notes,
      ...sampleNotes(run),
      ...compared.flatMap(({ notes }) => notes),
      ...(run.gap ? [run.gap.reason] : []),
      ...leftOutNotes(run, departed),
    ],
  };
}
