// What a parsed line says about the Service port that it belongs to.

import { canonicalIp } from '../../../base/net/address.ts';
import { type Protocol, parseProtocol, parseSocket } from '../../../base/net/socket.ts';
import type { ParsedLine } from '../compare/line.ts';
import type { RuleLocation } from '../compare/types.ts';
import type { RuleDestination } from './types.ts';

export interface Clues {
  /** A port named by a comment, or by the name of an nftables chain. */
  named?: { service: string; name: string; protocol?: Protocol };
  destination?: RuleDestination;
  /** The destination is an endpoint's, not a frontend. */
  hairpin?: boolean;
  healthCheckPort?: number;
  /** An address with no port. */
  ip?: string;
}

const SERVICE = '([a-z0-9-]+/[a-z0-9-]+)';
/** `shop/web:http cluster IP`, or `masquerade traffic for shop/web:http external destinations`. */
const IN_COMMENT = new RegExp(
  `^(?:[\\w ]+ (?:for|to) )?${SERVICE}(?::([a-z0-9-]+))?(?:$| (?:->|cluster|external|loadbalancer|has|health|traffic|will|LB) )`,
);
/** `service-ULMVA6XW-shop/web/tcp/http`. */
const IN_NFT_NAME = new RegExp(`-[A-Z2-7]{8}-${SERVICE}/(tcp|udp|sctp)/([a-z0-9-]*)`);
const SERVER_PROTOCOLS: Record<string, string> = { '-t': 'tcp', '-u': 'udp', '--sctp-service': 'sctp' };

function destinationOf(ip: string | undefined, protocolName = '', port = ''): RuleDestination | undefined {
  const protocol = parseProtocol(protocolName);
  return protocol && /^\d+$/.test(port) ? { ip: ip && canonicalIp(ip), port: Number(port), protocol } : undefined;
}

function namedIn(comment = '', protocol?: Protocol): Clues['named'] {
  const [, service, name = ''] = IN_COMMENT.exec(comment) ?? [];
  return service === undefined ? undefined : { service, name, protocol };
}

export function namedByNftObject(text: string): Clues['named'] {
  const [, service, protocol = '', name = ''] = IN_NFT_NAME.exec(text) ?? [];
  return service === undefined ? undefined : { service, name, protocol: parseProtocol(protocol) };
}

function iptablesClues({ table, name }: RuleLocation, { comment, protocol, port, destination: to }: ParsedLine): Clues {
  const named = namedIn(comment, protocol);
  if (table === 'filter' && name === 'KUBE-NODEPORTS') return { named, healthCheckPort: port };
  const ip = to === undefined ? undefined : canonicalIp(to === '127.0.0.0/8' ? '127.0.0.1' : to);
  if (protocol && port !== undefined) return { named, destination: { ip, port, protocol } };
  return { named, ip: to === '127.0.0.0/8' ? undefined : ip };
}

function elementClues({ name }: RuleLocation, { key = [], comment, references: [chain = ''] }: ParsedLine): Clues {
  if (key.length === 1) return name === 'cluster-ips' ? { ip: key[0] } : {};
  const destination = destinationOf(key.at(-3), key.at(-2), key.at(-1));
  const named = namedByNftObject(chain) ?? namedIn(comment, destination?.protocol);
  return { named, destination, hairpin: key.length === 4 };
}

function memberClues({ name }: RuleLocation, { key }: ParsedLine): Clues {
  if (!key) return {};
  const [first, second] = key;
  if (name.endsWith('IPVS-IPS')) return { ip: first };
  if (name.includes('HEALTH-CHECK')) return { healthCheckPort: Number(first) };
  if (second === undefined) return { destination: destinationOf(undefined, name.slice(-3), first) };
  const [protocol, port] = second.split(':');
  return { destination: destinationOf(first, protocol, port), hairpin: name.endsWith('LOOP-BACK') };
}

export function serverClues({ name }: RuleLocation): Clues {
  const [option = '', address = ''] = name.split(' ');
  const socket = parseSocket(address);
  return { destination: destinationOf(socket?.ip, SERVER_PROTOCOLS[option], `${socket?.port}`) };
}

export function cluesOf(place: RuleLocation, line: ParsedLine): Clues {
  switch (place.tool) {
    case 'iptables':
      return iptablesClues(place, line);
    case 'nftables':
      return place.kind === 'set' ? elementClues(place, line) : { named: namedByNftObject(place.name) };
    case 'ipset':
      return memberClues(place, line);
    case 'ipvs':
      return serverClues(place);
    case 'addresses':
      return { ip: line.destination };
  }
}
