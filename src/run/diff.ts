// The `diff` subcommand's result: each node's differences, less those that a second reading does not repeat.

import type { NodeContext } from '../analysis/types.ts';
import { compareText, sortedUnique } from '../base/util.ts';
import { replacedGap } from '../dataplane/carriers/index.ts';
import { expectationOf } from '../dataplane/kube-proxy/expect/index.ts';
import type { Difference } from '../dataplane/kube-proxy/expect/types.ts';
import type { ServiceScope } from '../model/scope.ts';
import type { DiffEntry, DiffReport, NodeDiff } from './contract/diff.ts';
import { eachNode } from './each-node.ts';
import { departedNodes, leftOutNotes } from './left-out.ts';
import { asEarlier, type Run, readContext, readContextAgain } from './open.ts';

/** Something new may turn up in the second reading, and then a third decides. */
const MAX_READINGS = 3;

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
  const { differences, gap } = expectationOf(context);
  const entries = differences.filter((difference) => concerns(difference, scope)).map(entryOf);
  entries.sort((left, right) => compareText(orderOf(left), orderOf(right)));
  return { ...known, state: gap ? 'not-checked' : 'checked', ...gap, differences: entries };
}

/** During a rollout a stuck Service's rules are wrong in a new way each time, so its name is what must repeat. */
function subjectsOf({ residue, services, family, table, name }: DiffEntry): string[] {
  return residue ? [] : services.length > 0 ? services : [`${family} ${table} ${name}`];
}

async function diffNode(run: Run, node: string): Promise<NodeDiff> {
  const first = await readContext(run, node);
  let earlier = asEarlier(first);
  let diff = diffOf(first);
  let seen = new Set<string>();
  const isFresh = (entry: DiffEntry): boolean => !entry.residue && !subjectsOf(entry).some((each) => seen.has(each));
  for (let readings = 1; diff.differences.some(isFresh); readings++) {
    if (readings === MAX_READINGS) {
      return { ...diff, differences: diff.differences.filter((entry) => !isFresh(entry)), confirmed: true };
    }
    const context = await readContextAgain(run, earlier);
    const next = context && diffOf(context);
    // Being unable to look again is no sign of health.
    if (!context || !next || (next.state === 'not-checked' && next.reasonCode !== diff.reasonCode)) return diff;
    seen = new Set(diff.differences.flatMap(subjectsOf));
    [earlier, diff] = [asEarlier(context), next];
  }
  return { ...diff, confirmed: seen.size > 0 };
}

export async function diffNodes(run: Run): Promise<DiffReport> {
  const compared = await eachNode(run, (node) => diffNode(run, node));
  const departed = await departedNodes(run);
  const nodes = compared.filter(({ node }) => !departed.includes(node));
  const differs = nodes.some(({ differences }) => differences.some(({ residue }) => !residue));
  const unread = run.gap !== undefined || nodes.some(({ state }) => state === 'not-checked');
  const sample = run.sampledFrom ? [`These nodes are a sample of ${run.sampledFrom}; --all-nodes reads all.`] : [];
  return {
    schemaVersion: 1,
    status: differs ? 'problems' : unread ? 'incomplete' : 'healthy',
    nodes,
    notes: [...run.source.notes, ...sample, ...(run.gap ? [run.gap.reason] : []), ...leftOutNotes(run, departed)],
  };
}
