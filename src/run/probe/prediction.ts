// Where reading and the real packets disagree, the packets win.

import { areaOf } from '../../analysis/catalogue/index.ts';
import type { Connection, HopResult } from '../../analysis/path/types.ts';
import { gotThrough, PROVEN_HOPS, probedAs } from '../../analysis/probe/hops.ts';
import type { ProbeContext, ProbeFault } from '../../analysis/probe/types.ts';
import { describeOrigin } from '../../analysis/probe/words.ts';
import { traceTarget } from '../../analysis/trace/index.ts';
import type { Observation, PortRef } from '../../analysis/types.ts';
import { familyOf } from '../../base/net/address.ts';
import { formatSocket } from '../../base/net/socket.ts';
import { groupBy, unique } from '../../base/util.ts';
import { meshOf } from '../../dataplane/carriers/mesh.ts';
import type { ProbedService } from '../../model/probes.ts';
import type { ConfirmedObservation } from '../observations.ts';
import { identityOf } from '../paths.ts';
import type { PathResult } from '../stages/path.ts';
import { checkPaths } from '../stages/path-pass.ts';
import type { Diagnosis } from '../stages/stage.ts';

const MAX_PROOFS = 4;
/** Findings about large packets, a pod that calls itself or connections that are open already: a new one disproves none. */
const BEYOND_A_CONNECT = /mtu|hairpin|removed-backend|^conntrack-|^host-/;
/** Findings that say that a node's rules keep a Service from being reached. */
const STOPS_TRAFFIC = /^rules-(dropped|refused|missing|flushed|shadowed|shared-chain)$/;

/** The failures that reading also predicts for the probe pod's own address, although that pod got through. */
function disprovedOnPath(run: Diagnosis, context: ProbeContext, path: PathResult): string[] {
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
  if (suspects.length === 0) return [];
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
  return again.map(identityOf).filter((identity) => suspects.includes(identity));
}

const isOn = (probed: ProbedService, { name, protocol, family }: PortRef): boolean =>
  probed.portName === name && probed.protocol === protocol && probed.family === family;

/** The probes that a finding about one node's rules is about, if all of them got through. */
function passedProbes(
  context: ProbeContext,
  { code, severity, services, nodes = [], ports = [] }: Observation,
): ProbedService[] {
  if (!STOPS_TRAFFIC.test(code) || severity === 'info' || nodes.length !== 1) return [];
  const own = context.plan.services.filter(
    ({ from, address, service = '' }) => address && from.node === nodes[0] && services.includes(service),
  );
  const probes = own.filter((probed) => ports.length === 0 || ports.some((port) => isOn(probed, port)));
  const coversAll =
    services.every((service) => probes.some((probed) => probed.service === service)) &&
    ports.every((port) => probes.some((probed) => isOn(probed, port)));
  return coversAll && probes.every((probed) => gotThrough(context, probed)) ? probes : [];
}

/** Whether the node's rules, as read, stop the probe's own packets too. If not, they may stop only other clients'. */
function isPredictedToFail({ log }: ProbeContext, path: PathResult | undefined, probed: ProbedService): boolean {
  const { from, address, service, portName, protocol } = probed;
  const reading = path?.context.nodes.get(from.node);
  if (!reading || !address) return false;
  const sender = from.network === 'pod' ? { ips: log.pod(from)?.addresses, isPod: true } : {};
  const { outcomes } = traceTarget(reading, [{ text: address.ip, ...address, service, portName, protocol }], sender);
  return outcomes.every(({ verdict }) => verdict !== 'forward' && verdict !== 'unknown');
}

/** Whether a finding says that backends do not listen, although each took a connection on each of its ports. */
function isListening(context: ProbeContext, { code, services, ports = [] }: Observation): boolean {
  const accepts = (probed: ProbedService): boolean =>
    probed.backends.length === probed.backendCount &&
    gotThrough(context, probed) &&
    !probed.backends.map(({ pod = '' }) => context.cluster.index.pods.get(pod)).some((pod) => pod && meshOf(pod));
  const isProven = (port: PortRef): boolean =>
    context.plan.services.some((probed) => probed.service === services[0] && isOn(probed, port) && accepts(probed));
  return areaOf(code) === 'backend' && services.length === 1 && ports.length > 0 && ports.every(isProven);
}

export interface Revision {
  /** Reading's findings, with what the probes add to each. */
  observations: ConfirmedObservation[];
  /** The identities of those that the probes showed to be wrong. */
  disproved: Set<string>;
}

export function revise(
  run: Diagnosis,
  context: ProbeContext,
  read: ConfirmedObservation[],
  faults: ProbeFault[],
  path: PathResult | undefined,
): Revision {
  const disproved = new Set(path ? disprovedOnPath(run, context, path) : []);
  const isOnPath = new Set(path?.hops.flatMap(({ observation }) => (observation ? identityOf(observation) : [])));
  const proofs = groupBy(faults, ({ observation }) => observation);
  const observations = read.map((found): ConfirmedObservation => {
    const lines = unique((proofs.get(found) ?? []).flatMap(({ proof }) => proof ?? [])).slice(0, MAX_PROOFS);
    const severity = proofs.get(found)?.every(({ isMinor }) => isMinor) ? found.severity : 'error';
    if (lines.length > 0) return { ...found, severity, confirmed: true, evidence: [...found.evidence, ...lines] };
    const passed = passedProbes(context, found);
    const isWrong = isOnPath.has(identityOf(found))
      ? disproved.has(identityOf(found))
      : isListening(context, found) ||
        (passed.length > 0 && passed.every((probed) => isPredictedToFail(context, path, probed)));
    if (isWrong) {
      const evidence = ['Real connections worked, so the prediction is wrong.', ...found.evidence];
      const summary = `Probes got through, although the read-only checks predicted: ${found.summary}`;
      return { ...found, severity: 'info', summary, tally: undefined, evidence, next: [] };
    }
    const others = passed.flatMap(({ from, address }) =>
      address
        ? `Probes from ${describeOrigin(from)} to ${formatSocket(address)} got through, so not every client is affected`
        : [],
    );
    return { ...found, evidence: [...found.evidence, ...others.slice(0, 1)] };
  });
  return { observations, disproved };
}

/** The probes' own finding, which says so if reading had passed its hop. */
export function withDisagreement(fault: ProbeFault, path: PathResult | undefined, context: ProbeContext): Observation {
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
