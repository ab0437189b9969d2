import { canonicalIp } from './address.ts';

export type Protocol = 'TCP' | 'UDP' | 'SCTP';
export const PROTOCOLS: readonly Protocol[] = ['TCP', 'UDP', 'SCTP'];

export interface SocketAddress {
  ip: string;
  port: number;
}

const PROTOCOL_NAMES = new Map<string, Protocol>([
  ['tcp', 'TCP'],
  ['6', 'TCP'],
  ['udp', 'UDP'],
  ['17', 'UDP'],
  ['sctp', 'SCTP'],
  ['132', 'SCTP'],
]);

/** From a name in any case, or an IP protocol number. */
export function parseProtocol(text: string): Protocol | undefined {
  return PROTOCOL_NAMES.get(text.toLowerCase());
}

export function parsePort(text: string): number | undefined {
  return /^\d{1,5}$/.test(text) && Number(text) <= 65535 ? Number(text) : undefined;
}

/** `10.0.0.1:80` or `[fd00::1]:80`. */
export function formatSocket({ ip, port }: SocketAddress): string {
  return ip.includes(':') ? `[${ip}]:${port}` : `${ip}:${port}`;
}

export function parseSocket(text: string): SocketAddress | undefined {
  const match = /^(?:\[([^\]]+)\]|([^:]+)):(\d+)$/.exec(text);
  if (!match) return undefined;
  const ip = canonicalIp(match[1] ?? match[2] ?? '');
  const port = parsePort(match[3] ?? '');
  return ip === undefined || port === undefined ? undefined : { ip, port };
}
