// The checks across nodes. They see a summary of each, and confirm by reading again the nodes that they name.
import { FLEET_CHECKS } from '../../analysis/checks/index.ts';
import { summaryOf } from '../../analysis/summary.ts';
import { unique } from '../../base/util.ts';
import { viewOf } from '../../model/view.ts';
import { eachNode } from '../each-node.ts';
import { confirmObservations, type StageResult } from '../observations.ts';
import { type LastReading, lastReadingOf, readAgain } from '../open.ts';
import { type CheckPass, runChecks } from '../passes.ts';
import type { NodeResult } from './node.ts';
import { checksOf, type Diagnosis } from './stage.ts';

export async function examineFleet(run: Diagnosis, results: NodeResult[], hasClient: boolean): Promise<StageResult> {
  const { scope, source } = run;
  const checks = results.length > 0 ? checksOf(FLEET_CHECKS, run) : [];
  const profiles = new Map(results.map(({ node, profile }) => [node, profile]));
  const nodes = new Map(results.map(({ node, summary }) => [node, summary]));
  const last = new Map(results.map(({ node, last }) => [node, last]));
  let pass = await run.compute(() => runChecks(checks, { cluster: run.cluster, scope, profiles, nodes, hasClient }));

  // Routes and addresses do not wait for kube-proxy, so a reading that is early for it still counts.
  const refresh = async (node: string, atLeastMs: number): Promise<boolean> => {
    const context = (await readAgain(run, last.get(node) as LastReading, atLeastMs))?.context;
    if (context?.state.via === undefined) return false;
    nodes.set(node, await run.compute(() => summaryOf(context)));
    last.set(node, lastReadingOf(context));
    return true;
  };
  const lookAgain = async (atLeastMs: number): Promise<CheckPass | undefined> => {
    const inDoubt = pass.observations.filter((observed) => run.matters(observed) && !observed.settled);
    if (inDoubt.length === 0) return undefined;
    const named = unique(inDoubt.flatMap(({ nodes = [], alsoRead = [] }) => [...nodes, ...alsoRead]));
    const suspects = named.length > 0 ? named.filter((node) => nodes.has(node)) : [...nodes.keys()];
    const read = await eachNode({ ...run, nodes: suspects }, (node) => refresh(node, atLeastMs));
    if (!read.includes(true)) return undefined;
    const to = Math.max(...[...last.values()].map(({ finished = 0 }) => finished));
    const cluster = viewOf(await source.cluster(), { from: run.cluster.time, to });
    pass = await run.compute(() => runChecks(checks, { cluster, scope, profiles, nodes: new Map(nodes), hasClient }));
    return pass;
  };
  const { observations, areas } = await confirmObservations(pass, lookAgain, run.matters);
  return { areas, observations: observations.map((each) => (each.settled ? { ...each, confirmed: true } : each)) };
}
