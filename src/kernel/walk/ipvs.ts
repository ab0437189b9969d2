import { formatSocket } from '../../base/net/socket.ts';
import { printServerName } from '../ipvs/print.ts';
import type { IpvsConnection, RealServer, VirtualServer } from '../types.ts';
import { advance, type Branch, byChance } from './branches.ts';
import { addressOf } from './host.ts';
import type { MatchContext } from './match.ts';
import type { Location } from './types.ts';

const UNWEIGHTED_SCHEDULERS = new Set(['rr', 'lc']);
const FORWARDING_FLAGS = { masq: '-m', local: '-m', route: '-g', tunnel: '-i' };

/** Shares are those of many new connections from many clients, which every scheduler spreads by weight or evenly. */
export function schedule(
  server: VirtualServer,
  branch: Branch,
  context: MatchContext,
  known: IpvsConnection | undefined,
): Branch[] {
  const name = printServerName(server);
  const location: Location = { store: 'ipvs', family: context.family, table: '', name, own: context.pipeline.ownsIpvs };
  const send = (real: RealServer, way: Branch, chance?: number): Branch => {
    const text = `-r ${formatSocket(real)} ${FORWARDING_FLAGS[real.forwarding]} -w ${real.weight}`;
    // Without NAT the packet reaches the pod under the Service's address, which the pod does not own.
    if (FORWARDING_FLAGS[real.forwarding] !== '-m')
      return advance(way, { location, text, does: 'drop', chance }, way.packet, 'drop');
    const affinitySeconds = server.persistenceSeconds;
    const packet = { ...way.packet, translated: 'ipvs', destination: addressOf(real), affinitySeconds } as const;
    return advance(way, { location, text, does: 'dnat', chance }, packet);
  };
  const pinned = known && server.realServers.find(({ ip, port }) => ip === known.real.ip && port === known.real.port);
  if (pinned) {
    const connection: Location = { ...location, name: 'connection table' };
    return [send(pinned, advance(branch, { location: connection, text: known.text, does: 'continue' }))];
  }
  const usable = server.realServers.filter(({ weight }) => weight > 0);
  if (usable.length === 0) {
    const text = server.realServers.length > 0 ? 'every real server has weight 0' : 'no real servers';
    return [advance(branch, { location, text, does: 'reject' }, branch.packet, 'reject')];
  }
  const weightOf = ({ weight }: RealServer): number => (UNWEIGHTED_SCHEDULERS.has(server.scheduler) ? 1 : weight);
  const total = usable.reduce((sum, real) => sum + weightOf(real), 0);
  return usable.map((real, at) =>
    send(
      real,
      byChance(branch, weightOf(real) / total, context.choices.after(branch.choice, server, at)),
      weightOf(real) / total,
    ),
  );
}
