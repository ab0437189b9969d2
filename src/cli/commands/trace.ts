import { Command, InvalidArgumentError, Option } from 'commander';
import { traceTarget } from '../../analysis/trace/index.ts';
import type { TraceSource } from '../../analysis/trace/packet.ts';
import type { Trace } from '../../analysis/trace/types.ts';
import { DoctorError } from '../../base/errors.ts';
import { canonicalIp } from '../../base/net/address.ts';
import { parseSocket } from '../../base/net/socket.ts';
import { isDataFormat, renderData } from '../../base/serialize.ts';
import { listed } from '../../base/util.ts';
import { objectKey } from '../../model/objects.ts';
import type { Target } from '../../model/scope.ts';
import { findClient } from '../../run/nodes.ts';
import { openRun, type Run, readContext } from '../../run/open.ts';
import { parseTarget } from '../../run/target.ts';
import { isSaved, withEvidence } from '../evidence.ts';
import { addEvidenceFlags, type EvidenceFlags, outputOption } from '../flags.ts';
import { EXIT } from '../io.ts';
import { terminalOf } from '../output/terminal.ts';
import { renderTrace } from '../output/trace.ts';
import type { Subcommand } from '../subcommand.ts';
import { probe } from './probe.ts';

interface TraceFlags extends EvidenceFlags {
  output: string;
  source?: TraceSource;
  probe?: boolean;
}

function parseSource(text: string): TraceSource {
  const ip = canonicalIp(text.replace(/^\[(.*)\]$/, '$1'));
  if (ip) return { ips: [ip] };
  const socket = parseSocket(text);
  if (!socket?.port) throw new InvalidArgumentError('Write 10.244.1.7, 10.244.1.7:40001 or [fd00::7]:40001.');
  return { ips: [socket.ip], port: socket.port };
}

function sourceOf({ cluster, source }: Run, flags: TraceFlags, node: string): TraceSource | undefined {
  if (!flags.client || flags.source) return flags.source;
  const { pod, node: home } = findClient(cluster, flags.client, flags.namespace ?? source.defaultNamespace);
  if (pod.spec.hostNetwork && home === node) return undefined;
  const ips = (pod.status?.podIPs ?? [{ ip: pod.status?.podIP }]).flatMap(({ ip }) => canonicalIp(ip ?? '') ?? []);
  if (ips.length === 0) throw new DoctorError('unknown-pod', `Pod ${objectKey(pod)} has no address yet`);
  return { ips, isPod: home === node };
}

function nodeOf({ nodes, gap }: Run): string {
  if (nodes.length === 1) return nodes[0] as string;
  throw new DoctorError(
    'usage',
    'trace follows a packet on one node',
    gap?.reason ?? `Choose with --node or --client from ${listed(nodes, 5)}.`,
  );
}

/** A health check node port resolves to its Service alone, but the packet is for that port. */
function targetsOf({ scope }: Run, text: string): Target[] {
  const syntax = parseTarget(text);
  if (
    syntax.form === 'name' ||
    syntax.port === undefined ||
    scope.targets.some(({ portName }) => portName !== undefined)
  )
    return scope.targets;
  const { port, protocol } = syntax;
  return [syntax.form === 'address' ? { text, ip: syntax.ip, port, protocol } : { text, nodePort: port, protocol }];
}

function exitCodeOf({ outcomes }: Trace): number {
  if (outcomes.some(({ verdict }) => verdict === 'unknown')) return EXIT.incomplete;
  return outcomes.every(({ verdict }) => verdict === 'forward') ? EXIT.healthy : EXIT.problems;
}

export const traceCommand: Subcommand<TraceFlags> = {
  define: () =>
    addEvidenceFlags(
      new Command('trace')
        .description("Follow one packet through a node's real rules")
        .argument('<target>', 'web, shop/web:http, 10.96.0.53:53/udp or a node port')
        .addOption(outputOption(['text', 'wide', 'json', 'yaml']))
        .option(
          '--source <ip[:port]>',
          'the sender; with a port, its conntrack entry counts (default: the node)',
          parseSource,
        )
        .addOption(new Option('--probe', 'also send one real connection from the node').conflicts('source')),
    ),
  examples: [
    ['trace shop/web --client pod/api-0', "Follow a pod's packet on its node"],
    ['trace 30080 --node node-1 --source 203.0.113.9', 'Follow a packet from outside to a node port'],
    ['trace 10.96.0.53:53/udp --node node-1 --source 10.244.1.7:40001', 'See where an existing flow is pinned'],
  ],
  async run(targets, flags, io) {
    if (flags.probe && (isSaved(flags) || flags.client)) {
      throw new DoctorError(
        'usage',
        '--probe sends from a live node itself',
        'Use it with --node, and without --from, --demo or --client.',
      );
    }
    // With both, --client is the sender and --node is where its packet arrives.
    const trace = await withEvidence({ targets, flags, io, allFlows: true }, async ({ source, live, options }) => {
      const run = await openRun(source, flags.node ? { ...options, client: undefined } : options);
      const node = nodeOf(run);
      const sender = sourceOf(run, flags, node);
      const predicted = traceTarget(await readContext(run, node), targetsOf(run, targets[0] as string), sender);
      return flags.probe && live ? { ...predicted, probe: await probe(live, predicted) } : predicted;
    });
    const { output } = flags;
    io.stdout.write(
      isDataFormat(output)
        ? renderData(trace, output)
        : renderTrace(trace, { ...terminalOf(io.stdout, io.env), wide: output === 'wide' }),
    );
    return exitCodeOf(trace);
  },
};
