import { formatSocket } from '../../base/net/socket.ts';
import type { RealServer, VirtualServer } from '../types.ts';

const PROTOCOL_OPTIONS = { TCP: '-t', UDP: '-u', SCTP: '--sctp-service' };
const FORWARDING_OPTIONS = { masq: '-m', route: '-g', tunnel: '-i', local: '-g' };

export function printServerName(server: Pick<VirtualServer, 'protocol' | 'ip' | 'port'>): string {
  return `${PROTOCOL_OPTIONS[server.protocol]} ${formatSocket(server)}`;
}

export function printServerOptions({ scheduler, schedulerFlags, persistenceSeconds }: VirtualServer): string {
  const flags = schedulerFlags?.length ? ` -b ${schedulerFlags.join(',')}` : '';
  if (persistenceSeconds === undefined) return `-s ${scheduler}${flags}`;
  return `-s ${scheduler}${flags} -p${persistenceSeconds === 'unknown' ? '' : ` ${persistenceSeconds}`}`;
}

export function printRealServer(real: RealServer): string {
  return `-r ${formatSocket(real)} ${FORWARDING_OPTIONS[real.forwarding]} -w ${real.weight}`;
}

/** For `ipvsadm -R`. */
export function printVirtualServers(servers: VirtualServer[]): string[] {
  return servers.flatMap((server) => [
    `-A ${printServerName(server)} ${printServerOptions(server)}`,
    ...server.realServers.map((real) => `-a ${printServerName(server)} ${printRealServer(real)}`),
  ]);
}
