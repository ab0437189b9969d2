// IPVS's virtual servers and connections.
import ipaddr from 'ipaddr.js';
import { formatSocket } from '../../base/net/socket.ts';
import { parseIpvsConnections, parseIpvsSave, parseIpvsTable } from '../../kernel/ipvs/parse.ts';
import { printVirtualServers } from '../../kernel/ipvs/print.ts';
import type { IpvsConnection, VirtualServer } from '../../kernel/types.ts';
import { chooseOne, type Piece, pieceOf } from '../detect/section.ts';
import { type DumpMerger, firstGap, gapIfEmpty, type KindDefinition, merged, withRedactedIp } from './definition.ts';

const serversFingerprint = (servers: VirtualServer[]): string =>
  servers
    .map((server) => `${server.protocol} ${formatSocket(server)} ${server.realServers.map(formatSocket).sort()}`)
    .sort()
    .join('\n');

const addIpvs: DumpMerger = (state, sections) => {
  const pieces = sections.map((section) =>
    pieceOf(section, section.form === 'ipvs-table' ? parseIpvsTable(section.lines) : parseIpvsSave(section.lines)),
  );
  const fromProc = ({ value }: Piece<VirtualServer[]>): number => Number(value[0]?.schedulerFlags === undefined);
  const best = chooseOne(
    pieces.sort((left, right) => fromProc(left) - fromProc(right)),
    serversFingerprint,
  );
  state.rules.virtualServers = best.value;
  return best.gap;
};

/** /proc shows neither scheduler flags nor timeouts, which only its own form can say. */
function ipvsLines(servers: VirtualServer[]): string[] {
  if (servers.every(({ schedulerFlags }) => schedulerFlags)) return printVirtualServers(servers);
  const hex = (value: number, width: number): string => value.toString(16).toUpperCase().padStart(width, '0');
  const socket = ({ ip, port }: { ip: string; port: number }): string =>
    `${
      ip.includes(':')
        ? `[${ipaddr.IPv6.parse(ip)
            .toNormalizedString()
            .replace(/\w+/g, (group) => group.padStart(4, '0'))}]`
        : Buffer.from(ip.split('.').map(Number)).toString('hex').toUpperCase()
    }:${hex(port, 4)}`;
  const method = (name: string): string => name.charAt(0).toUpperCase() + name.slice(1);
  return ['Prot LocalAddress:Port Scheduler Flags'].concat(
    servers.flatMap((server) => [
      `${server.protocol}  ${socket(server)} ${server.scheduler}${server.persistenceSeconds ? ' persistent' : ''}`,
      ...server.realServers.map(
        (real) =>
          `  -> ${socket(real)} ${method(real.forwarding)} ${real.weight} ${real.activeConnections ?? 0} ${real.inactiveConnections ?? 0}`,
      ),
    ]),
  );
}

export const ipvs: KindDefinition = {
  command: 'ipvsadm -Sn',
  extension: 'txt',
  merge: addIpvs,
  reprint: ({ rules }) => ipvsLines(rules.virtualServers),
  redact({ rules }, safe, { names }) {
    safe.rules.virtualServers = rules.virtualServers.map((server) => ({
      ...withRedactedIp(server, names),
      realServers: server.realServers.map((real) => withRedactedIp(real, names)),
    }));
  },
};

const addIpvsConnections: DumpMerger = (state, sections) => {
  const pieces = sections.map((section) => pieceOf(section, parseIpvsConnections(section.lines)));
  state.ipvsConnections = merged(
    pieces,
    (each) => `${each.protocol} ${formatSocket(each.client)} ${formatSocket(each.virtual)}`,
  );
  // Even a table with no rows has a heading.
  const printed = sections.filter(({ form, trusted }) => trusted || form !== 'empty');
  return firstGap(pieces) ?? gapIfEmpty(printed.length, sections);
};

function connectionLine({ protocol, timeout, state, client, virtual, real }: IpvsConnection): string {
  const expiry = [Math.floor(timeout / 60), timeout % 60].map((part) => String(part).padStart(2, '0')).join(':');
  return [protocol, expiry, state, ...[client, virtual, real].map(formatSocket)].join(' ');
}

export const ipvsConnections: KindDefinition = {
  command: 'ipvsadm -Lnc',
  extension: 'txt',
  merge: addIpvsConnections,
  reprint: ({ ipvsConnections: all }) =>
    all.length > 0 ? ['pro expire state source virtual destination'].concat(all.map(connectionLine)) : [],
  redact(state, safe, { names }) {
    safe.ipvsConnections = state.ipvsConnections.map((each) => ({
      ...each,
      client: withRedactedIp(each.client, names),
      virtual: withRedactedIp(each.virtual, names),
      real: withRedactedIp(each.real, names),
    }));
  },
};
