// From a TARGET and a source to the one packet that is traced.
import { DoctorError } from '../../errors.ts';
import { cidrContains, type Family, familyOf, isLoopback } from '../../net/address.ts';
import type { Route } from '../../routes/types.ts';
import { listed } from '../../util.ts';
import type { Destination, Sender } from '../../walk/types.ts';
import { describeDoor, neighbourhoodOf } from '../rules/clients.ts';
import type { Site } from '../rules/site.ts';
import type { Target } from '../scope.ts';

/** With no address, the node itself. */
export interface TraceSource {
  /** A dual-stack pod has two. The one of the destination's family is used. */
  ips?: string[];
  port?: number;
  /** It is known to be a pod of this node. */
  isPod?: boolean;
}

export interface TracedPacket {
  destination: Destination;
  sender: Sender;
  route: Route | undefined;
  notes: string[];
}

function routesOf({ expectation, context }: Site, { service, portName, protocol, ip }: Target): Route[] {
  const spec = context.cluster.services.get(service ?? '')?.service?.spec;
  const primary = familyOf(ip ?? spec?.clusterIP ?? '');
  const rank = ({ port }: Route): number =>
    (port.family === primary ? 0 : 1000) + (spec?.ports ?? []).findIndex(({ name = '' }) => name === port.name);
  return expectation.routes
    .filter(({ port }) => port.service === service && (portName ?? port.name) === port.name)
    .filter(({ port }) => (protocol ?? port.protocol) === port.protocol && (!ip || port.family === primary))
    .sort((left, right) => rank(left) - rank(right));
}

function destinationsOf(
  site: Site,
  target: Target,
  family: Family | undefined,
): Pick<TracedPacket, 'destination' | 'route'>[] {
  const routes = routesOf(site, target);
  const candidates = routes.length > 0 ? routes : [undefined];
  return candidates.flatMap((route) => {
    const nodeIp = (): string | undefined =>
      neighbourhoodOf(site, route?.port.family ?? family ?? 'IPv4').nodeAddresses[0];
    const ip = target.ip ?? (target.nodePort === undefined ? route?.port.clusterIp : nodeIp());
    const port = target.nodePort ?? target.port ?? route?.port.port;
    const protocol = target.protocol ?? route?.port.protocol ?? 'TCP';
    return ip === undefined || port === undefined ? [] : [{ destination: { ip, port, protocol }, route }];
  });
}

function senderOf(site: Site, ip: string | undefined, { port, isPod }: TraceSource): Sender {
  if (ip === undefined) return { kind: 'node', port };
  if (site.whole.host.isLocal(ip)) return { kind: 'node', ip, port };
  const { podCidrs, context } = site;
  const mayBeHere = podCidrs.length === 0 && context.profile.config.clusterCidrs.some((cidr) => cidrContains(cidr, ip));
  if (!isPod && !mayBeHere && !site.facts.isLocalPod(ip)) return { kind: 'outside', ip, port };
  return { kind: 'pod', ip, port, device: neighbourhoodOf(site, familyOf(ip)).pod.sender.device };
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
export function packetFor(site: Site, targets: Target[], source: TraceSource): TracedPacket {
  const families = source.ips?.map(familyOf);
  const all = targets.flatMap((target) => destinationsOf(site, target, families?.[0]));
  const [chosen, ...others] = all.filter(({ destination }) => families?.includes(familyOf(destination.ip)) ?? true);
  if (!all[0]) throw noDestination(targets[0] as Target);
  if (!chosen) {
    throw new DoctorError(
      'usage',
      `The source ${source.ips?.join(', ')} cannot reach ${all[0].destination.ip}, which is of the other family`,
    );
  }
  const ip = source.ips?.find((candidate) => familyOf(candidate) === familyOf(chosen.destination.ip));
  const sender = senderOf(site, ip, source);
  if (sender.kind !== 'node' && isLoopback(chosen.destination.ip)) {
    throw new DoctorError('usage', `Only the node itself can send to ${chosen.destination.ip}`);
  }
  const rest = others.map(({ destination }) => describeDoor(destination));
  return {
    ...chosen,
    sender,
    notes: rest.length > 0 ? [`The TARGET also covers ${listed(rest, 6)}. Give one to trace it.`] : [],
  };
}
