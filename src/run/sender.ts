// The sender that `--source` names.
import type { TraceSource } from '../analysis/trace/packet.ts';
import { canonicalIp } from '../base/net/address.ts';
import { parseSocket } from '../base/net/socket.ts';

/** `IP` or `[IP]`. */
export function parseSourceIp(text: string): string | undefined {
  return canonicalIp(text.replace(/^\[(.*)\]$/, '$1'));
}

/** `IP` or `IP:PORT`. */
export function parseSource(text: string): TraceSource | undefined {
  const ip = parseSourceIp(text);
  if (ip) return { ips: [ip] };
  const socket = parseSocket(text);
  return socket?.port ? { ips: [socket.ip], port: socket.port } : undefined;
}
