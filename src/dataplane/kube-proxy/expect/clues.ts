// What a line of a diff says of whom it serves.

import { canonicalIp } from '../../../base/net/address.ts';
import { type Protocol, parseProtocol, parseSocket } from '../../../base/net/socket.ts';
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
const IN_COMMENT = new RegExp(
  `comment "(?:[\\w ]+ (?:for|to) )?${SERVICE}(?::([a-z0-9-]+))?(?:"| (?:->|cluster|external|loadbalancer|has|health|traffic|will|LB) )`,
);
const IN_NFT_NAME = new RegExp(`-[A-Z2-7]{8}-${SERVICE}/(tcp|udp|sctp)/([a-z0-9-]*)`);
const REFERENCE = /(?: -[jg] | --match-set |\b(?:goto|jump) "?|@)([^\s,"]+)/g;
const SERVER_PROTOCOLS: Record<string, string> = { '-t': 'tcp', '-u': 'udp', '--sctp-service': 'sctp' };

function destinationOf(ip: string | undefined, protocolName = '', port = ''): RuleDestination | undefined {
  const protocol = parseProtocol(protocolName);
  return protocol && /^\d+$/.test(port) ? { ip: ip && canonicalIp(ip), port: Number(port), protocol } : undefined;
}

function namedIn(text: string, protocol?: Protocol): Clues['named'] {
  const [, service, name = ''] = IN_COMMENT.exec(text) ?? [];
  return service === undefined ? undefined : { service, name, protocol };
}

export function namedByNftObject(text: string): Clues['named'] {
  const [, service, protocol = '', name = ''] = IN_NFT_NAME.exec(text) ?? [];
  return service === undefined ? undefined : { service, name, protocol: parseProtocol(protocol) };
}

function iptablesClues({ table, name }: RuleLocation, text: string): Clues {
  const protocol = / (?:-p|--vproto) (\w+)/.exec(text)?.[1];
  const port = / --[dv]port (\d+)(?: |$)/.exec(text)?.[1];
  const named = namedIn(text, parseProtocol(protocol ?? ''));
  if (table === 'filter' && name === 'KUBE-NODEPORTS') return { named, healthCheckPort: Number(port) };
  const ip = /(?<!!) (?:-d|--vaddr) ([0-9a-f.:]+)(?:\/32|\/128)? /.exec(text)?.[1];
  const destination = destinationOf(/(?<!!) -d 127\.0\.0\.0\/8 /.test(text) ? '127.0.0.1' : ip, protocol, port);
  return { named, destination, ip: destination ? undefined : ip };
}

function elementClues({ name }: RuleLocation, text: string): Clues {
  const key = /^add element .*?\{ (.*?)(?: comment | : | \}$)/.exec(text)?.[1]?.split(' . ') ?? [];
  if (key.length === 1) return name === 'cluster-ips' ? { ip: key[0] } : {};
  const destination = destinationOf(key.at(-3), key.at(-2), key.at(-1));
  const named = namedByNftObject(text) ?? namedIn(text, destination?.protocol);
  return { named, destination, hairpin: key.length === 4 };
}

function memberClues({ name }: RuleLocation, text: string): Clues {
  const [verb, , member = ''] = text.split(' ');
  if (verb !== 'add') return {};
  const [first, second] = member.split(',');
  if (name.endsWith('IPVS-IPS')) return { ip: first };
  if (name.includes('HEALTH-CHECK')) return { healthCheckPort: Number(first) };
  if (second === undefined) return { destination: destinationOf(undefined, name.slice(-3), first) };
  const [protocol, port] = second.split(':');
  return { destination: destinationOf(first, protocol, port), hairpin: name.endsWith('LOOP-BACK') };
}

function serverClues({ name }: RuleLocation): Clues {
  const [option = '', address = ''] = name.split(' ');
  const socket = parseSocket(address);
  return { destination: destinationOf(socket?.ip, SERVER_PROTOCOLS[option], `${socket?.port}`) };
}

export function cluesOf(place: RuleLocation, text: string): Clues {
  switch (place.tool) {
    case 'iptables':
      return iptablesClues(place, text);
    case 'nftables':
      return place.kind === 'set' ? elementClues(place, text) : { named: namedByNftObject(text) };
    case 'ipset':
      return memberClues(place, text);
    case 'ipvs':
      return serverClues(place);
    case 'addresses':
      return { ip: /^address add ([^/]+)/.exec(text)?.[1] };
  }
}

/** The chains and sets that a line leads to or consults. */
export function referencesOf(text: string): string[] {
  const names: string[] = [];
  for (let match = REFERENCE.exec(text); match; match = REFERENCE.exec(text)) names.push(match[1] as string);
  return names;
}
