// One connection through the firewalls of the client's node and the backend's, there and back.
import { deviceOf } from '../../kernel/walk/guesses.ts';
import { walk, walkReply } from '../../kernel/walk/index.ts';
import { getsThrough, type Outcome, type Packet, type Sender } from '../../kernel/walk/types.ts';
import type { NodeDataplane } from '../traffic/dataplane.ts';
import { commonTo, type Obstacle, obstacleIn, obstacleToLater, obstacleToReply } from '../traffic/passage.ts';
import {
  isOtherTunnel,
  obstacleToTunnelIn,
  obstacleToTunnelOut,
  tunnelAddressOf,
  tunnelsOn,
  type VxlanTunnel,
} from '../traffic/tunnels.ts';

export type FirewallHop = 'client-node' | 'backend-node' | 'reply';

/** One packet on one node. */
export interface Leg {
  hop: FirewallHop;
  dataplane: NodeDataplane;
  obstacle: Obstacle | undefined;
  /** Set when it is the outer packet of this tunnel. */
  tunnel?: VxlanTunnel;
  /** Why this part of the way could not be followed. */
  unfollowed?: string;
}

/** The tunnel's device on the receiving node: the one with the same id, or else the same name. */
function farEndOf(tunnel: VxlanTunnel, from: NodeDataplane, to: NodeDataplane): VxlanTunnel {
  const id = from.allRules.network?.devices.get(tunnel.device)?.vxlan?.id;
  const devices = [...(to.allRules.network?.devices.values() ?? [])].filter(
    ({ vxlan }) => id !== undefined && vxlan?.id === id,
  );
  const twin = devices.find(({ name }) => name === tunnel.device) ?? devices[0];
  return { ...tunnel, device: twin?.name ?? tunnel.device, local: twin?.vxlan?.local };
}

function outerAddress(dataplane: NodeDataplane, { local, family }: VxlanTunnel): string | undefined {
  return local ?? tunnelAddressOf(dataplane, dataplane.context.state.node, family);
}

/**
 * The outer packet, as it leaves one node and enters the other. Without routes, we cannot be sure that the tunnel is
 * used.
 */
function tunnelLegs(
  packet: Packet,
  from: NodeDataplane,
  to: NodeDataplane,
  [leaving, entering]: [FirewallHop, FirewallHop],
): Leg[] {
  if (isOtherTunnel(from, packet.egress)) {
    const unfollowed = `the outer packets of tunnel ${deviceOf(packet.egress?.link)} are not followed`;
    return [{ hop: entering, dataplane: to, obstacle: undefined, unfollowed }];
  }
  const weighed = (obstacle: Obstacle | undefined): Obstacle | undefined =>
    packet.egress?.route === 'read' ? obstacle : commonTo([obstacle, undefined]);
  return tunnelsOn(from, packet.egress).flatMap((tunnel) => {
    const farEnd = farEndOf(tunnel, from, to);
    const [source, destination] = [outerAddress(from, tunnel), outerAddress(to, farEnd)];
    if (!source || !destination) return [];
    return [
      { hop: leaving, dataplane: from, tunnel, obstacle: weighed(obstacleToTunnelOut(from, tunnel, destination)) },
      { hop: entering, dataplane: to, tunnel, obstacle: weighed(obstacleToTunnelIn(to, farEnd, source)) },
    ];
  });
}

/** The device on which a packet that left `from` reaches `to`. If undefined, the device is guessed. */
function arrivalDevice({ egress, destination }: Packet, from: NodeDataplane, to: NodeDataplane): string | undefined {
  if (egress?.route !== 'read' && !to.allRules.host.isLocal(destination.ip)) return undefined;
  if (isOtherTunnel(from, egress)) return deviceOf(egress?.link);
  const [tunnel] = egress?.route === 'read' ? tunnelsOn(from, egress) : [];
  if (tunnel) return farEndOf(tunnel, from, to).device;
  const neighbour = from.allRules.host.sourceFor(egress?.gateway ?? destination.ip);
  return deviceOf(to.allRules.host.linkFrom({ kind: 'outside', ip: neighbour }));
}

function leavesNode(outcome: Outcome): boolean {
  return getsThrough(outcome) && outcome.packet.egress?.route !== 'none';
}

/** From the first packet's way out of the client's node to the end of the handshake. */
function* legsBetween(request: Outcome, near: NodeDataplane, far: NodeDataplane): Generator<Leg> {
  const { packet, opening } = request;
  yield* tunnelLegs(packet, near, far, ['client-node', 'backend-node']);
  const { ip, standsFor } = packet.source;
  const sender: Sender = { kind: 'peer', ip, standsFor, device: arrivalDevice(packet, near, far) };
  const arrivals = walk(far.allRules, sender, { ...packet.destination, protocol: opening.protocol });
  yield { hop: 'backend-node', dataplane: far, obstacle: obstacleIn(arrivals) };
  const arrived = arrivals.find(leavesNode);
  if (!arrived) return;
  const obstacle = obstacleToReply(far.allRules, arrivals);
  const reply = walkReply(far.allRules, arrived).find(leavesNode);
  yield { hop: 'reply', dataplane: far, obstacle, unfollowed: reply ? undefined : 'the reply has no route' };
  if (!reply) return;
  yield* tunnelLegs(reply.packet, far, near, ['reply', 'reply']);
  yield {
    hop: 'reply',
    dataplane: near,
    obstacle: obstacleToReply(near.allRules, [request], arrivalDevice(reply.packet, far, near)),
  };
  yield { hop: 'client-node', dataplane: near, obstacle: obstacleToLater(near.allRules, [request]) };
  yield { hop: 'backend-node', dataplane: far, obstacle: obstacleToLater(far.allRules, arrivals) };
}

function isBlocked({ obstacle }: Leg): boolean {
  return obstacle?.kind === 'blocked';
}

function untilBlocked(legs: Iterable<Leg>): Leg[] {
  const taken: Leg[] = [];
  for (const leg of legs) if (taken.push(leg) && isBlocked(leg)) break;
  return taken;
}

/**
 * The legs of a connection to one backend, in order, up to the first that is blocked. `ways` are those of its first
 * packet on the client's node. `far` is the backend's node: `near` itself, another, or undefined if it was not read.
 */
export function legsOf(ways: Outcome[], near: NodeDataplane, far: NodeDataplane | undefined): Leg[] {
  const first: Leg = { hop: 'client-node', dataplane: near, obstacle: obstacleIn(ways) };
  const requests = ways.filter(leavesNode);
  if (isBlocked(first) || requests.length === 0) return [first];
  if (!far || far === near) {
    const unfollowed = far ? undefined : "only the client's node was followed";
    return untilBlocked([
      first,
      ...(far ? [{ hop: 'backend-node' as const, dataplane: near, obstacle: undefined }] : []),
      { hop: 'reply', dataplane: near, obstacle: obstacleToReply(near.allRules, requests), unfollowed },
      { hop: 'client-node', dataplane: near, obstacle: obstacleToLater(near.allRules, requests) },
    ]);
  }
  // The packet may leave in more than one form, as when it is in doubt whether it is masqueraded.
  const variants = requests.map((request) => untilBlocked(legsBetween(request, near, far)));
  if (variants.every((legs) => legs.some(isBlocked))) return [first, ...(variants[0] as Leg[])];
  return [first, ...variants.flat().map((leg) => ({ ...leg, obstacle: commonTo([leg.obstacle, undefined]) }))];
}
