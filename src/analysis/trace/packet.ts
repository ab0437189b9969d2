// From a TARGET and a source to the one packet that is traced.
import { DoctorError } from '../../base/errors.ts';
import { cidrContains, type Family, familyOf, isLoopback } from '../../base/net/address.ts';
import { listed } from '../../base/util.ts';
import type { ServicePortPlan } from '../../dataplane/kube-proxy/plan/types.ts';
import type { Destination, Sender } from '../../kernel/walk/types.ts';
import type { Pod } from '../../model/objects.ts';
import type { Target } from '../../model/scope.ts';
import { describeDestination, sampleClientsOf } from '../traffic/clients.ts';
import type { NodeDataplane } from '../traffic/dataplane.ts';

/** With no address, the node itself. */
export interface TraceSource {
  /** A dual-stack pod has two. The one of the destination's family is used. */
  ips?: string[];
  port?: number;
  /** It is known to be a pod of this node. */
  isPod?: boolean;
  /** The Pod of `--client`. */
  pod?: Pod;
}

export interface TracedPacket {
  destination: Destination;
  sender: Sender;
  plan: ServicePortPlan | undefined;
  notes: string[];
}

function plansOf(
  { expectation, context }: NodeDataplane,
  { service, portName, protocol, ip }: Target,
): ServicePortPlan[] {
  const spec = context.cluster.services.get(service ?? '')?.service?.spec;
  const primary = familyOf(ip ?? spec?.clusterIP ?? '');
  const rank = ({ port }: ServicePortPlan): number =>
    (port.family === primary ? 0 : 1000) + (spec?.ports ?? []).findIndex(({ name = '' }) => name === port.name);
  return expectation.plans
    .filter(({ port }) => port.service === service && (portName ?? port.name) === port.name)
    .filter(({ port }) => (protocol ?? port.protocol) === port.protocol && (!ip || port.family === primary))
    .sort((left, right) => rank(left) - rank(right));
}

function destinationsOf(
  dataplane: NodeDataplane,
  target: Target,
  family: Family | undefined,
): Pick<TracedPacket, 'destination' | 'plan'>[] {
  const plans = plansOf(dataplane, target);
  const candidates = plans.length > 0 ? plans : [undefined];
  return candidates.flatMap((plan) => {
    const nodeIp = (): string | undefined =>
      sampleClientsOf(dataplane, plan?.port.family ?? family ?? 'IPv4').nodeAddresses[0];
    const ip = target.ip ?? (target.nodePort === undefined ? plan?.port.clusterIp : nodeIp());
    const port = target.nodePort ?? target.port ?? plan?.port.port;
    const protocol = target.protocol ?? plan?.port.protocol ?? 'TCP';
    return ip === undefined || port === undefined ? [] : [{ destination: { ip, port, protocol }, plan }];
  });
}

function senderOf(dataplane: NodeDataplane, ip: string | undefined, { port, isPod }: TraceSource): Sender {
  if (ip === undefined) return { kind: 'node', port };
  if (dataplane.allRules.host.isLocal(ip)) return { kind: 'node', ip, port };
  const { podCidrs, context } = dataplane;
  const mayBeHere = podCidrs.length === 0 && context.profile.config.clusterCidrs.some((cidr) => cidrContains(cidr, ip));
  if (!isPod && !mayBeHere && !dataplane.facts.isLocalPod(ip)) {
    const { nodes, pods } = context.cluster.index;
    const isOfCluster = pods.withAddress(ip) !== undefined || nodes.withPodRangeHolding(ip).length > 0;
    return { kind: isOfCluster ? 'peer' : 'outside', ip, port };
  }
  return { kind: 'pod', ip, port, device: sampleClientsOf(dataplane, familyOf(ip)).pod.sender.device };
}

function noDestination({ text, service, ip, nodePort }: Target): DoctorError {
  if (nodePort !== undefined)
    return new DoctorError('usage', "The node's address is not known", `Write ADDRESS:${nodePort}.`);
  if (!service || ip) return new DoctorError('usage', `"${text}" needs a port`, 'Write it as 10.96.0.53:53/udp.');
  return new DoctorError(
    'usage',
    `kube-proxy has no address to serve for Service ${service}`,
    'It is headless, an ExternalName, without ports, or labelled for another proxy. Give an address and port to trace.',
  );
}

/** `targets` are what one TARGET resolved to. Of several ports or families, the Service's first is taken. */
export function packetFor(dataplane: NodeDataplane, targets: Target[], source: TraceSource): TracedPacket {
  const families = source.ips?.map(familyOf);
  const all = targets.flatMap((target) => destinationsOf(dataplane, target, families?.[0]));
  const [chosen, ...others] = all.filter(({ destination }) => families?.includes(familyOf(destination.ip)) ?? true);
  if (!all[0]) throw noDestination(targets[0] as Target);
  if (!chosen) {
    throw new DoctorError(
      'usage',
      `The source ${source.ips?.join(', ')} cannot reach ${all[0].destination.ip}, which is of the other family`,
    );
  }
  const ip = source.ips?.find((candidate) => familyOf(candidate) === familyOf(chosen.destination.ip));
  const sender = senderOf(dataplane, ip, source);
  if (sender.kind !== 'node' && isLoopback(chosen.destination.ip)) {
    throw new DoctorError('usage', `Only the node itself can send to ${chosen.destination.ip}`);
  }
  const rest = others.map(({ destination }) => describeDestination(destination));
  return {
    ...chosen,
    sender,
    notes: rest.length > 0 ? [`The TARGET also covers ${listed(rest, 6)}. Give one to trace it.`] : [],
  };
}
