// `--probe`: sends while the nodes are being read, then sets what the packets did beside what reading predicted.

import type { Connection, HopResult } from '../../analysis/path/types.ts';
import { isSuperseded } from '../../analysis/probe/explained.ts';
import { gotThrough, PROVEN_HOPS, probedAs, withProbedHops } from '../../analysis/probe/hops.ts';
import { judgeProbes, probeGaps } from '../../analysis/probe/index.ts';
import { ProbeLog } from '../../analysis/probe/log.ts';
import { matrixOf, type ProbeMatrix } from '../../analysis/probe/matrix.ts';
import { tunnelOf } from '../../analysis/probe/tunnel.ts';
import type { ProbeContext, ProbeFault } from '../../analysis/probe/types.ts';
import type { Observation } from '../../analysis/types.ts';
import { familyOf } from '../../base/net/address.ts';
import { groupBy, unique } from '../../base/util.ts';
import { meshOf } from '../../dataplane/carriers/mesh.ts';
import type { Gap } from '../../model/evidence.ts';
import type { ProbePlan, ProbeRecord } from '../../model/probes.ts';
import { viewOf } from '../../model/view.ts';
import { findClient } from '../client.ts';
import type { Coverage } from '../contract/report.ts';
import type { ConfirmedObservation } from '../observations.ts';
import type { Run } from '../open.ts';
import { sendProbes } from '../probe/send.ts';
import type { NodeResult } from './node.ts';
import type { PathResult } from './path.ts';
import { checkPaths } from './path-pass.ts';
import type { Diagnosis } from './stage.ts';

/** How long before the probes a change of endpoints may still be on its way to kube-proxy. */
const PROXY_LAG_MS = 30_000;
const MAX_PROOFS = 4;
/** Findings about large packets, a pod that calls itself or connections that are open already: a new one disproves none. */
const BEYOND_A_CONNECT = /mtu|hairpin|removed-backend|^conntrack-|^host-/;

const NOT_SAVED: Gap = {
  reasonCode: 'not-collected',
  reason: 'The saved evidence holds no such probes. Run with --probe and --save on the cluster.',
};

/** Saved probes count whether or not they are asked for again, so that a replay gives what its run gave. */
export function startProbes(run: Run): Promise<ProbeRecord | undefined> | undefined {
  const { source, options, cluster } = run;
  if (options.areas || (!options.probe && !source.savedNodes)) return undefined;
  const client = options.client
    ? findClient(cluster, options.client, options.namespace ?? source.defaultNamespace).pod
    : undefined;
  return source.probe?.((prober) => sendProbes(run, prober, client), options.probeImage);
}

/** A replay may ask about less than its run did. */
function planInScope({ nodes, scope, options, source }: Run, plan: ProbePlan): ProbePlan {
  const origins = plan.origins.filter(
    ({ node }) => nodes.includes(node) || !(options.nodes ?? options.client ?? options.nodeSelector),
  );
  const services = plan.services.filter(
    ({ purpose, service = '', from, portName: name, protocol }) =>
      origins.some(({ node }) => node === from.node) &&
      (purpose !== 'target' || scope.includes(service, { name, protocol })),
  );
  const lacksTarget = scope.targets.some(({ service }) => !services.some((each) => each.service === service));
  return {
    ...plan,
    origins,
    services,
    gap: plan.gap ?? (options.probe && lacksTarget && source.savedNodes && services.length > 0 ? NOT_SAVED : undefined),
  };
}

function coverageOf(gaps: [node: string | undefined, gap: Gap | undefined][]): Coverage[] {
  return [...groupBy(gaps, ([, gap]) => JSON.stringify(gap)).values()].map((same) => {
    const gap = same[0]?.[1];
    return {
      check: 'probe',
      required: true,
      nodes: same.flatMap(([node]) => node ?? []),
      state: gap ? 'not-checked' : 'checked',
      ...gap,
    };
  });
}

const identityOf = ({ code, cause, services }: Observation): string => `${code} ${cause} ${services}`;

/** The failures that reading also predicts for the probe pod's own address, although that pod got through. */
function disproved(run: Diagnosis, context: ProbeContext, path: PathResult): Set<string> {
  const isDisproved = ({ connection, hop, backend, observation }: HopResult): boolean => {
    const probed = probedAs(context, connection);
    const { kind } = connection.client;
    // A mesh's proxy accepts connections for an application that is dead.
    const isProxied = connection.backends.some(({ pod }) => pod && meshOf(pod));
    if (!probed || (probed.from.network === 'host') !== (kind === 'node') || isProxied) return false;
    if (!backend && probed.backends.length < probed.backendCount) return false;
    return (
      PROVEN_HOPS.includes(hop) &&
      !BEYOND_A_CONNECT.test(observation?.code ?? '') &&
      gotThrough(context, probed, backend)
    );
  };
  const failures = groupBy(
    path.hops.filter(({ observation, state }) => observation && state !== 'passed'),
    ({ observation }) => identityOf(observation as Observation),
  );
  const suspects = [...failures].filter(([, results]) => results.every(isDisproved)).map(([identity]) => identity);
  if (suspects.length === 0) return new Set();
  const asProbe = (connection: Connection): Connection => {
    const { client, destination } = connection;
    if (client.kind !== 'pod') return connection;
    const ip = context.log
      .pod({ node: client.node, network: 'pod' })
      ?.addresses.find((each) => familyOf(each) === familyOf(destination.ip));
    return { ...connection, client: { kind: 'pod', node: client.node, ip } };
  };
  const again = checkPaths(run, { ...path.context, connections: path.context.connections.map(asProbe) }).pass
    .observations;
  return new Set(again.map(identityOf).filter((identity) => suspects.includes(identity)));
}

/** Reading's findings, with what the probes add to each. */
function revised(read: ConfirmedObservation[], faults: ProbeFault[], wrong: Set<string>): ConfirmedObservation[] {
  const proofs = groupBy(faults, ({ observation }) => observation);
  return read.map((found) => {
    const lines = unique((proofs.get(found) ?? []).flatMap(({ proof }) => proof ?? [])).slice(0, MAX_PROOFS);
    if (lines.length > 0)
      return { ...found, severity: 'error', confirmed: true, evidence: [...found.evidence, ...lines] };
    if (!wrong.has(identityOf(found))) return found;
    const evidence = ['Real connections got through, so this prediction does not hold.', ...found.evidence];
    return {
      ...found,
      severity: 'info',
      summary: `Predicted, but probes got through: ${found.summary}`,
      tally: undefined,
      evidence,
      next: [],
    };
  });
}

export interface ProbeStageResult {
  /** All of the run's: those of reading, then the probes' own. */
  observations: ConfirmedObservation[];
  /** In place of the path stage's. */
  hops?: HopResult[];
  coverage: Coverage[];
  matrix?: ProbeMatrix;
  notes: string[];
}

interface Reading {
  observations: ConfirmedObservation[];
  nodes: NodeResult[];
  path: PathResult | undefined;
}

function withDisagreement(fault: ProbeFault, path: PathResult | undefined, context: ProbeContext): Observation {
  const services = fault.ways.flatMap((way) => ('service' in way ? way.service : []));
  const isPredictedFine = path?.hops.some(
    ({ connection, hop, state }) =>
      hop === fault.hop && state === 'passed' && services.some((each) => each === probedAs(context, connection)),
  );
  const line = 'Reading predicted that this hop works. The real packets show that it does not.';
  return isPredictedFine
    ? { ...fault.observation, evidence: [...fault.observation.evidence, line] }
    : fault.observation;
}

/** Undefined when probes were neither asked for nor saved. */
export async function examineProbes(
  run: Diagnosis,
  record: ProbeRecord | undefined,
  { observations, nodes, path }: Reading,
): Promise<ProbeStageResult | undefined> {
  const plan = record && planInScope(run, record.plan);
  if (!record || !plan || plan.origins.length === 0) {
    return run.options.probe
      ? { observations, coverage: coverageOf([[undefined, run.gap ?? NOT_SAVED]]), notes: [] }
      : undefined;
  }
  const tunnels = [
    ...nodes.map(({ node, tunnel }) => [node, tunnel] as const),
    ...[...(path?.context.nodes ?? [])].map(([node, { state }]) => [node, tunnelOf(state.network)] as const),
  ];
  const context: ProbeContext = {
    cluster: viewOf(await run.source.cluster(), { from: record.started - PROXY_LAG_MS, to: record.finished }),
    plan,
    log: new ProbeLog(record),
    read: observations,
    tunnels: new Map(tunnels.flatMap(([node, tunnel]) => (tunnel ? [[node, tunnel]] : []))),
  };
  const judgement = judgeProbes(context);
  const { faults } = judgement;
  const wrong = path ? disproved(run, context, path) : new Set<string>();
  const own = faults
    .filter(({ observation }) => !observations.includes(observation as ConfirmedObservation))
    .map((fault) => ({ nodes: [], ...withDisagreement(fault, path, context), confirmed: true }));
  const addresses = record.pods.flatMap((pod) => (pod.network === 'pod' ? pod.addresses : []));
  const stands = (found: Observation): boolean => !isSuperseded(found, faults, addresses);
  const said = path?.hops.filter(
    ({ observation }) => !observation || (stands(observation) && !wrong.has(identityOf(observation))),
  );
  return {
    observations: [...revised(observations.filter(stands), faults, wrong), ...own],
    hops: path && said && withProbedHops(context, faults, path.context.connections, said),
    coverage: coverageOf([...probeGaps(context, judgement)]),
    matrix: matrixOf(context, judgement, record),
    notes: plan.notes,
  };
}
