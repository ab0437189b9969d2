// Asks a node how far a probe's connection got.
import { familyOf, ipToNumber } from '../../../base/net/address.ts';
import { formatSocket } from '../../../base/net/socket.ts';
import type { Flow } from '../../../kernel/types.ts';
import type { ProbeAnswer, ProbeRequest } from '../../../model/probes.ts';
import { parseReading } from '../../reading.ts';
import { lastLine } from '../failure.ts';
import { NOT_FOUND } from '../node/runner.ts';
import type { CommandResult } from '../types.ts';

const NO_TABLE = 3;

export type RunOnNode = (node: string, argv: string[]) => Promise<CommandResult>;

/** /proc spells IPv6 addresses in full. */
function procSpelling(ip: string): string {
  if (familyOf(ip) === 'IPv4') return ip;
  return ipToNumber(ip)
    .toString(16)
    .padStart(32, '0')
    .replace(/(.{4})(?!$)/g, '$1:');
}

/** The entries of one sender. Some kernels have no table in /proc, and `conntrack` must not make one load a module. */
async function entriesFrom(
  { from, to, protocol = 'TCP', source }: ProbeRequest,
  run: RunOnNode,
): Promise<CommandResult> {
  const word = source?.ip ? `src=${procSpelling(source.ip)} ` : `sport=${source?.port} `;
  const script = `if [ -e /proc/net/nf_conntrack ]; then grep -F "$0" /proc/net/nf_conntrack; [ $? -le 1 ]
    elif [ -e /proc/modules ] && ! grep -q '^nf_conntrack_netlink ' /proc/modules; then echo conntrack is not loaded >&2; exit 1
    else exit ${NO_TABLE}; fi`;
  const table = await run(from.node, ['sh', '-c', script, word]);
  if (table.exitCode !== NO_TABLE && table.exitCode !== NOT_FOUND) return table;
  const filter = source?.ip
    ? ['--orig-src', source.ip]
    : ['-p', protocol.toLowerCase(), '--orig-port-src', `${source?.port}`];
  return run(from.node, ['conntrack', '-L', '-f', familyOf(to.ip).toLowerCase(), ...filter]);
}

export async function findConnection(request: ProbeRequest, run: RunOnNode): Promise<ProbeAnswer> {
  const { from, to, source } = request;
  const { exitCode, stdout: text, stderr } = await entriesFrom(request, run);
  if (exitCode !== 0) return { request, outcomes: ['failed'], error: lastLine(stderr) };
  const outputs = [{ name: 'conntrack', kind: 'conntrack' as const, text }];
  const isOurs = ({ original }: Flow): boolean =>
    original.source.ip === source?.ip || original.source.port === source?.port;
  const flows = parseReading({ node: from.node, outputs, gaps: {}, notes: [] }).flows.filter(isOurs);
  // Without any entry of this sender, the node may track nothing, or see it under another address.
  if (flows.length === 0) return { request, outcomes: ['failed'], error: 'The node tracks no connection of the probe' };
  const wanted = flows.filter(({ original }) => formatSocket(original.destination) === formatSocket(to));
  const translatedTo = wanted
    .map(({ reply }) => reply.source)
    .find((socket) => formatSocket(socket) !== formatSocket(to));
  return {
    request,
    outcomes: wanted.map(({ replied }) => (replied ? 'answered' : 'silent')),
    ...(translatedTo && { translatedTo }),
  };
}
