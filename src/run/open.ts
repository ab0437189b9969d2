import type { NodeContext } from '../analysis/types.ts';
import { resolveProfile } from '../dataplane/kube-proxy/discover/profile.ts';
import { lagBudgetMs } from '../dataplane/kube-proxy/discover/timing.ts';
import { parseReading } from '../evidence/reading.ts';
import type { NodeState, RawReading, Source } from '../model/evidence.ts';
import type { ServiceScope } from '../model/scope.ts';
import { type ClusterView, viewOf, WATCH_GRACE_MS } from '../model/view.ts';
import { chooseNodes, type NodeChoice } from './nodes.ts';
import { resolveScope } from './scope.ts';
import type { RunOptions } from './types.ts';

/** A source, and what the user asked of it. */
export interface Run extends NodeChoice {
  source: Source;
  options: RunOptions;
  /** The objects as the run began. */
  cluster: ClusterView;
  scope: ServiceScope;
}

/** When a node was last read, and so when it may be read again. */
export interface LastReading extends Pick<NodeState, 'node' | 'finished' | 'via'> {
  lagBudgetMs: number;
  /** For checks that compare two readings. It leaves out the rules, which are the bulk. */
  state?: Omit<NodeState, 'rules'>;
}

export async function openRun(source: Source, options: RunOptions): Promise<Run> {
  const record = await source.cluster();
  const cluster = viewOf(record, { to: await source.nextLook() });
  const scope = resolveScope(cluster, options, source.defaultNamespace);
  return { source, options, cluster, scope, ...chooseNodes(cluster, scope, options, source) };
}

export function lastReadingOf({ state: { node, finished, via }, lagBudgetMs }: NodeContext): LastReading {
  return { node, finished, via, lagBudgetMs };
}

export function asEarlier(context: NodeContext): LastReading {
  const { rules: _rules, ...state } = context.state;
  return { ...lastReadingOf(context), state };
}

async function contextOf(run: Run, raw: RawReading, earlier: LastReading | undefined): Promise<NodeContext> {
  const state = parseReading(raw);
  const { overrides, settleMs } = run.options;
  const record = await run.source.cluster();
  const to = state.finished === undefined ? undefined : state.finished + WATCH_GRACE_MS;
  const profile = resolveProfile({ cluster: viewOf(record, { to }), state, nodeName: raw.node, overrides });
  const budget = settleMs ?? lagBudgetMs(profile, state);
  const from = state.started === undefined ? undefined : state.started - budget;
  const cluster = viewOf(record, { from, to });
  return { cluster, scope: run.scope, state, previous: earlier?.state, profile, lagBudgetMs: budget, seen: [] };
}

/** Reads a node. When saved evidence holds nothing of it, every kind of evidence has a gap. */
export async function readContext(run: Run, node: string): Promise<NodeContext> {
  const raw = await run.source.nextReading(node);
  return contextOf(run, raw ?? { node, outputs: [], gaps: {}, notes: [] }, undefined);
}

/** Reads a node again once its lag budget has passed. Undefined when there is no other reading to be had. */
export async function readContextAgain(
  run: Run,
  earlier: LastReading,
  atLeastMs = 0,
): Promise<NodeContext | undefined> {
  const { node, finished, via } = earlier;
  // A node that could not be reached has cost its timeout already.
  if (via === undefined || finished === undefined) return undefined;
  run.options.onProgress?.(node, 'confirming');
  const raw = await run.source.nextReading(node, finished + Math.max(earlier.lagBudgetMs, atLeastMs));
  return raw && contextOf(run, raw, earlier);
}
