// One client's connections: the nodes on their way are read together, and judged together.
import { BACKEND_NODE_CHECKS, PATH_CHECKS } from '../../analysis/checks/index.ts';
import { connectionsOf } from '../../analysis/path/connections.ts';
import { hopBrokenBy } from '../../analysis/path/findings.ts';
import type { Connection, HopResult, PathContext } from '../../analysis/path/types.ts';
import type { NodeContext } from '../../analysis/types.ts';
import { unique } from '../../base/util.ts';
import { confirmObservations, type StageResult } from '../observations.ts';
import { type AreaResult, type CheckPass, passOf, runCheck } from '../passes.ts';
import type { PathPlan } from '../path-plan.ts';
import type { Readings } from '../readings.ts';
import { checksOf, type Diagnosis } from './stage.ts';

export interface PathResult extends StageResult {
  /** As of the latest reading. */
  context: PathContext;
  /** Of the latest reading, after the failures of earlier ones. */
  hops: HopResult[];
}

/** Nodes outside `scope.nodes` give only the findings that break one of these connections. */
function checkFarNode(run: Diagnosis, context: NodeContext, connections: Connection[]): AreaResult[] {
  return checksOf(BACKEND_NODE_CHECKS, run).flatMap((check) => {
    const observations = runCheck(check, context)
      .observations.map((observed) => ({ ...observed, nodes: [context.state.node] }))
      .filter((observed) => connections.some((connection) => hopBrokenBy(observed, connection)));
    return observations.length > 0 ? [{ area: check.area, observations }] : [];
  });
}

function checkPaths(run: Diagnosis, context: PathContext): { pass: CheckPass; hops: HopResult[] } {
  const results = checksOf(PATH_CHECKS, run)
    .filter(({ area }) => area === 'backend' || context.connections.length > 0)
    .map((check) => runCheck(check, context));
  const far = [...context.nodes].filter(([node]) => !run.nodes.includes(node));
  const pass = passOf([
    ...results.map(({ hops = [], ...result }) => ({
      ...result,
      observations: unique([...result.observations, ...hops.flatMap(({ observation }) => observation ?? [])]),
    })),
    ...far.flatMap(([, reading]) => checkFarNode(run, reading, context.connections)),
  ]);
  return { pass, hops: results.flatMap(({ hops = [] }) => hops) };
}

function contextOf({ scope }: Diagnosis, { callers }: PathPlan, readings: NodeContext[]): PathContext {
  const nodes = new Map(readings.map((context) => [context.state.node, context]));
  const { cluster } = readings[0] as NodeContext;
  const connections = callers.flatMap((caller) => connectionsOf(cluster, scope.targets, caller, nodes));
  return { cluster, scope, connections, nodes };
}

export async function examinePaths(run: Diagnosis, plan: PathPlan, readings: Readings[]): Promise<PathResult> {
  let latest = await Promise.all(readings.map((node) => node.first()));
  let context = contextOf(run, plan, latest);
  let hops: HopResult[] = [];
  const examine = async (): Promise<CheckPass> => {
    const result = await run.compute(() => checkPaths(run, context));
    hops = [...result.hops, ...hops.filter(({ state }) => state === 'failed')];
    return result.pass;
  };
  const lookAgain = async (atLeastMs: number): Promise<CheckPass | undefined> => {
    const later = await Promise.all(readings.map((node) => node.again(atLeastMs)));
    const next = later.map((reading) => reading?.context);
    // Half of an old path and half of a new one prove nothing. A node that was never reached is no loss.
    const isLost = (was: NodeContext, index: number): boolean =>
      was.state.via !== undefined && next[index]?.state.via === undefined;
    if (next.every((each) => !each) || latest.some(isLost)) return undefined;
    latest = latest.map((was, index) => next[index] ?? was);
    context = contextOf(run, plan, latest);
    return { ...(await examine()), early: later.some((reading) => reading?.early) };
  };
  const confirmed = await confirmObservations(await examine(), lookAgain, run.matters);
  return { ...confirmed, context, hops };
}
