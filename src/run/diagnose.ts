import { CLUSTER_CHECKS, FLEET_CHECKS, NODE_CHECKS } from '../analysis/checks/index.ts';
import { AREAS, type Area, type Check, type NodeContext, type Observation } from '../analysis/types.ts';
import { groupBy, listed, unique } from '../base/util.ts';
import { proxyTimings } from '../dataplane/kube-proxy/discover/timing.ts';
import type { Source } from '../model/evidence.ts';
import { objectKey } from '../model/objects.ts';
import { viewOf } from '../model/view.ts';
import { arrangeByCause } from './causes.ts';
import { type CheckPass, type ConfirmationResult, confirm, runChecks } from './confirm.ts';
import type { Report } from './contract/report.ts';
import { coverageOf, type NodeCoverage } from './coverage.ts';
import { eachNode } from './each-node.ts';
import { codeFilter } from './filter.ts';
import { departedNodes, leftOutNotes } from './left-out.ts';
import { mergeObservations } from './merge.ts';
import { asEarlier, type EarlierReading, openRun, type Run, readContext, readContextAgain } from './open.ts';
import { type NodeProxy, summarizeProxies } from './proxies.ts';
import { reaches, statusOf } from './status.ts';
import type { RunOptions } from './types.ts';

/** How long the controllers get to bring slices in line with Pods. */
const CONTROLLER_LAG_MS = 2000;

type Matters = (observation: Observation) => boolean;

interface NodeVerdict extends ConfirmationResult, NodeProxy {
  notes: string[];
}

function checksOf<Context>(checks: Check<Context>[], { areas = AREAS }: RunOptions): Check<Context>[] {
  return checks.filter(({ area }) => areas.includes(area));
}

/** Whether checking these areas takes more than the API. */
export function needsNodes(areas: readonly Area[]): boolean {
  return NODE_CHECKS.some(({ area }) => areas.includes(area));
}

async function examineNode(run: Run, node: string, matters: Matters): Promise<NodeVerdict> {
  const notes = new Set<string>();
  let earlier!: EarlierReading;
  let proxy!: NodeProxy;
  const examine = (context: NodeContext): CheckPass => {
    const look = runChecks(checksOf(NODE_CHECKS, run.options), context);
    run.options.onReading?.(context);
    earlier = asEarlier(context);
    if (!proxy || context.profile.mode)
      proxy = { node, profile: context.profile, timings: proxyTimings(context.state) };
    for (const note of context.state.notes) notes.add(note);
    return { ...look, unreached: context.state.via === undefined };
  };
  const lookAgain = async (atLeastMs: number): Promise<CheckPass | undefined> => {
    const context = await readContextAgain(run, earlier, atLeastMs);
    return context && examine(context);
  };
  const { observations, areas } = await confirm(examine(await readContext(run, node)), lookAgain, matters);
  for (const observed of observations) observed.nodes = [node];
  return { ...proxy, observations, areas, notes: [...notes] };
}

function examineCluster({ source, options, scope, cluster }: Run, matters: Matters): Promise<ConfirmationResult> {
  const checks = checksOf(CLUSTER_CHECKS, options);
  let { time } = cluster;
  const lookAgain = async (): Promise<CheckPass | undefined> => {
    const from = time;
    if (from !== undefined) time = await source.nextLook(from + (options.settleMs ?? CONTROLLER_LAG_MS));
    if (time === undefined) return undefined;
    return runChecks(checks, { cluster: viewOf(await source.cluster(), { from, to: time }), scope });
  };
  return confirm(runChecks(checks, { cluster, scope }), lookAgain, matters);
}

function examineFleet({ options, cluster, scope }: Run, nodes: NodeVerdict[]): ConfirmationResult['observations'] {
  const profiles = new Map(nodes.map(({ node, profile }) => [node, profile]));
  const { observations } = runChecks(checksOf(FLEET_CHECKS, options), { cluster, scope, profiles });
  return observations.map((observation) => ({ nodes: [], ...observation, confirmed: false }));
}

function notesOf({ source, scope, cluster }: Run, nodes: NodeVerdict[]): string[] {
  const byNote = groupBy(
    nodes.flatMap(({ node, notes }) => notes.map((note) => ({ node, note }))),
    ({ note }) => note,
  );
  const unowned = scope.targets.filter(({ service }) => !service).map(({ text }) => `No Service owns ${text}.`);
  const only = scope.everything && (cluster.only?.services ?? cluster.only?.namespaces);
  return unique([
    ...source.notes,
    ...(only ? [`The evidence covers only ${listed(only)}.`] : []),
    ...unowned,
    ...[...byNote].map(([note, where]) => `${listed(where.map(({ node }) => node))}: ${note}`),
  ]);
}

export async function diagnoseRun(run: Run): Promise<Report> {
  const { options, scope, cluster, gap } = run;
  const filter = codeFilter(options);
  const worthConfirming = options.failOn === 'info' ? 'info' : 'warning';
  const matters: Matters = ({ code, severity }) => filter.keeps(code) && reaches(severity, worthConfirming);
  const readsNodes = !options.apiOnly && needsNodes(filter.areas);
  // Nodes first, so that their pods start while the objects are being checked.
  const [examined, api] = await Promise.all([
    readsNodes ? eachNode(run, (node) => examineNode(run, node, matters)) : [],
    examineCluster(run, matters),
  ]);
  const departed = readsNodes ? await departedNodes(run) : [];
  const nodes = examined.filter(({ node }) => !departed.includes(node));

  const observations = [
    ...api.observations,
    ...nodes.flatMap((node) => node.observations),
    ...examineFleet(run, nodes),
  ];
  const kept = observations.filter(({ code }) => filter.keeps(code));
  const findings = arrangeByCause(mergeObservations(kept, options.commandContext));
  const unreadNodes: NodeCoverage[] =
    readsNodes && gap ? [{ areas: new Map(NODE_CHECKS.map(({ area }) => [area, { gap }])) }] : [];
  const skipped = (options.areas ?? AREAS).filter((area) => !filter.areas.includes(area));
  const coverage = coverageOf([api, ...nodes, ...unreadNodes], filter.areas, skipped);
  const sampledFrom = readsNodes ? run.sampledFrom : undefined;
  return {
    schemaVersion: 1,
    status: statusOf({ findings, coverage }, options.failOn),
    scope: {
      nodes: nodes.map(({ node }) => node),
      sampled: sampledFrom !== undefined,
      ...(sampledFrom && { totalNodes: sampledFrom }),
      targets: options.targets ?? [],
      serviceCount: cluster.objects.Service.filter((service) => scope.includes(objectKey(service))).length,
    },
    proxies: summarizeProxies(nodes),
    findings,
    coverage,
    notes: [...notesOf(run, nodes), ...(readsNodes ? leftOutNotes(run, departed) : [])],
  };
}

export async function diagnose(source: Source, options: RunOptions = {}): Promise<Report> {
  return diagnoseRun(await openRun(source, options));
}
