// Reads `ipvsadm -Sn`, `-Ln` and `-Lnc`, and /proc/net/ip_vs and ip_vs_conn.
import { canonicalIp } from '../../base/net/address.ts';
import { parseProtocol, parseSocket, type SocketAddress } from '../../base/net/socket.ts';
import { badLine, type Lines, type Parsed, type ParseProblem, wordsOf } from '../parsed.ts';
import type { IpvsConnection, RealServer, VirtualServer } from '../types.ts';

const FORWARDING = new Map<string, RealServer['forwarding']>([
  ['-m', 'masq'],
  ['-g', 'route'],
  ['-i', 'tunnel'],
  ['Masq', 'masq'],
  ['Route', 'route'],
  ['Tunnel', 'tunnel'],
  ['Local', 'local'],
]);

const SERVICE_FLAGS = new Map([
  ['-t', 'tcp'],
  ['-u', 'udp'],
  ['--sctp-service', 'sctp'],
]);

function hexSocket(address = '', port = ''): SocketAddress | undefined {
  const ip = /^[0-9A-F]{8}$/i.test(address) ? Buffer.from(address, 'hex').join('.') : canonicalIp(address);
  return ip && /^[0-9A-F]{4}$/i.test(port) ? { ip, port: Number.parseInt(port, 16) } : undefined;
}

function procSocket(text: string): SocketAddress | undefined {
  return hexSocket(text.slice(0, -5).replace(/^\[|\]$/g, ''), text.slice(-4));
}

function flawOf(lines: Lines, line: number, expected: string): ParseProblem {
  const named = / (?:[\w.-]+|\[\S+\]):[a-z][a-z-]+ | [a-z][\w.-]*:\w+ /.test(lines[line] ?? '');
  if (!named) return badLine(lines, line, expected);
  return { line, code: 'not-numeric', cause: 'addresses or ports are given by name' };
}

const after = (words: string[], flag: string): string | undefined =>
  words.includes(flag) ? words[words.indexOf(flag) + 1] : undefined;

export function parseIpvsSave(lines: Lines): Parsed<VirtualServer[]> {
  const servers = new Map<string, VirtualServer>();
  let flaw: ParseProblem | undefined;
  lines.forEach((text, line) => {
    const words = wordsOf(text);
    if (text === '' || text[0] === '#' || words[1] === '-f') return;
    const key = `${words[1]} ${words[2]}`;
    if (words[0] === '-A') {
      const protocol = parseProtocol(SERVICE_FLAGS.get(words[1] ?? '') ?? '');
      const socket = parseSocket(words[2] ?? '');
      const scheduler = after(words, '-s');
      if (protocol && socket && scheduler) {
        const schedulerFlags = after(words, '-b')?.split(',') ?? [];
        const server: VirtualServer = { ...socket, protocol, scheduler, schedulerFlags, realServers: [] };
        if (words.includes('-p')) server.persistenceSeconds = Number(after(words, '-p')) || 'unknown';
        servers.set(key, server);
        return;
      }
    } else if (words[0] === '-a') {
      const socket = parseSocket(after(words, '-r') ?? '');
      const forwarding = FORWARDING.get(words.find((word) => FORWARDING.has(word)) ?? '');
      const weight = Number(after(words, '-w'));
      if (socket && forwarding && weight >= 0 && (servers.has(key) || parseSocket(words[2] ?? ''))) {
        const server = servers.get(key);
        if (server) server.realServers.push({ ip: socket.ip, port: socket.port, weight, forwarding });
        else
          flaw ??= { line, code: 'filtered', cause: 'this real server has no virtual server, so lines were left out' };
        return;
      }
    }
    flaw ??= flawOf(lines, line, 'an ipvsadm command');
  });
  return { value: [...servers.values()], flaw };
}

function readVirtualServer(words: string[]): VirtualServer | undefined {
  const [name = '', address = '', scheduler = ''] = words;
  const fromProc = /^([0-9A-F]{8}|\[[0-9a-f:]{39}\]):[0-9A-F]{4}$/.test(address);
  const socket = fromProc ? procSocket(address) : parseSocket(address);
  const protocol = parseProtocol(name);
  if (!socket || !protocol || !/^[a-z]+$/.test(scheduler)) return undefined;
  const server: VirtualServer = { ...socket, protocol, scheduler, realServers: [] };
  if (!fromProc) server.schedulerFlags = /^\((.*)\)$/.exec(words[3] ?? '')?.[1]?.split(',') ?? [];
  if (words.includes('persistent')) {
    server.persistenceSeconds = (!fromProc && Number(after(words, 'persistent'))) || 'unknown';
  }
  return server;
}

function readRealServer(words: string[], fromProc: boolean): RealServer | undefined {
  const [, address = '', method = '', ...counts] = words;
  const socket = fromProc ? procSocket(address) : parseSocket(address);
  const forwarding = FORWARDING.get(method);
  if (!socket || !forwarding || counts.length !== 3 || !counts.every((count) => /^\d+$/.test(count))) return undefined;
  const [weight = 0, activeConnections, inactiveConnections] = counts.map(Number);
  return { ip: socket.ip, port: socket.port, weight, forwarding, activeConnections, inactiveConnections };
}

/** `ipvsadm -Ln`, or /proc/net/ip_vs. */
export function parseIpvsTable(lines: Lines): Parsed<VirtualServer[]> {
  const servers: VirtualServer[] = [];
  let flaw: ParseProblem | undefined;
  let server: VirtualServer | 'firewall-mark' | undefined;
  let headed = false;
  lines.forEach((text, line) => {
    const words = wordsOf(text);
    if (words[0] === 'Prot') headed = true;
    if (text === '' || /^(#|IP Virtual Server|Prot |\s*-> RemoteAddress)/.test(text)) return;
    if (!headed) flaw ??= { line, code: 'filtered', cause: 'the heading is missing, so lines were left out' };
    if (words[0] === 'FWM') server = 'firewall-mark';
    else if (words[0] !== '->') {
      server = readVirtualServer(words);
      if (server) servers.push(server);
      else flaw ??= flawOf(lines, line, 'a virtual server');
    } else if (server !== 'firewall-mark') {
      const real = server && readRealServer(words, server.schedulerFlags === undefined);
      if (real) server?.realServers.push(real);
      else flaw ??= flawOf(lines, line, 'a real server');
    }
  });
  if (!headed) flaw ??= { line: 0, code: 'truncated', cause: 'the output ends before its heading' };
  return { value: servers, flaw };
}

function readConnection(text: string): IpvsConnection | undefined {
  const words = wordsOf(text);
  const protocol = parseProtocol(words[0] ?? '');
  const [, minutes, seconds] = /^(\d+):(\d\d)$/.exec(words[1] ?? '') ?? [];
  const [client, virtual, real] = minutes
    ? [3, 4, 5].map((at) => parseSocket(words[at] ?? ''))
    : [1, 3, 5].map((at) => hexSocket(words[at], words[at + 1]));
  const state = words[minutes ? 2 : 7];
  const timeout = minutes ? Number(minutes) * 60 + Number(seconds) : Number(words[8]);
  if (!protocol || !client || !virtual || !real || !state || Number.isNaN(timeout)) return undefined;
  return { protocol, client, virtual, real, state, timeout, text };
}

/** `ipvsadm -Lnc`, or /proc/net/ip_vs_conn. */
export function parseIpvsConnections(lines: Lines): Parsed<IpvsConnection[]> {
  const connections: IpvsConnection[] = [];
  let flaw: ParseProblem | undefined;
  let headed = false;
  lines.forEach((text, line) => {
    if (/^pro /i.test(text)) headed = true;
    if (text === '' || /^(#|IPVS connection|pro |IP )/i.test(text)) return;
    if (!headed) flaw ??= { line, code: 'filtered', cause: 'the heading is missing, so lines were left out' };
    const connection = readConnection(text);
    if (connection) connections.push(connection);
    else flaw ??= flawOf(lines, line, 'an IPVS connection');
  });
  return { value: connections, flaw };
}
