// `trace --whole-path`: the packet on the client's node, and for each outcome the hops to the socket and back.
import { hopsOf } from '../analysis/path/hops.ts';
import type { Hop, HopResult } from '../analysis/path/types.ts';
import { traceTarget } from '../analysis/trace/index.ts';
import type { Trace } from '../analysis/trace/types.ts';
import { DoctorError } from '../base/errors.ts';
import { formatSocket } from '../base/net/socket.ts';
import { groupBy } from '../base/util.ts';
import type { Source } from '../model/evidence.ts';
import { diagnoseWithPaths } from './diagnose.ts';
import { openRun } from './open.ts';
import type { DrawnPath } from './paths.ts';
import { nodeOf, senderOf, targetsOf } from './trace.ts';
import type { RunOptions } from './types.ts';

/** The hops to one backend. Without one, as for a packet that is dropped before any is chosen, those to all. */
function hopFinder({ connection, results }: DrawnPath, read: Set<string>): (address: string | undefined) => Hop[] {
  const backends = new Map(connection.backends.map((backend) => [formatSocket(backend), backend]));
  const byBackend = groupBy(results, ({ backend }) => backend && formatSocket(backend));
  return (address) => {
    if (address === undefined) return hopsOf(connection, results, read);
    const backend = backends.get(address);
    const own: HopResult[] = [...(byBackend.get(undefined) ?? []), ...(byBackend.get(address) ?? [])];
    return hopsOf({ ...connection, backends: backend ? [backend] : [] }, own, read);
  };
}

export async function followWholePath(source: Source, options: RunOptions): Promise<Trace> {
  if (options.client && (options.nodes || options.source)) {
    throw new DoctorError(
      'usage',
      '--whole-path starts at the client',
      'Give either --client, or --node with or without --source.',
    );
  }
  const opened = await openRun(source, options);
  const node = nodeOf(opened);
  const sender = senderOf(opened, options, node);
  const [ip] = options.source === undefined ? [] : (sender?.ips ?? []);
  const isNodeItself =
    ip !== undefined && opened.cluster.index.nodes.withAddress(ip).some(({ metadata }) => metadata.name === node);
  const selection = options.client ? {} : { nodes: [node], source: isNodeItself ? undefined : ip };
  const run = { ...opened, options: { ...options, ...selection, wholePath: true } };
  const { path, drawn = [] } = await diagnoseWithPaths(run);
  const context = path?.context.nodes.get(node);
  if (!path || !context) throw new DoctorError('usage', '--whole-path needs a TARGET that a client can connect to');
  const read = new Set(path.context.nodes.keys());
  const finders = new Map<string, ReturnType<typeof hopFinder>>();
  for (const each of drawn) {
    const { purpose, destination } = each.connection;
    if (purpose === 'target')
      finders.set(`${formatSocket(destination)} ${destination.protocol}`, hopFinder(each, read));
  }
  return run.compute(() =>
    traceTarget(context, targetsOf(run), sender, (destination, backend) =>
      finders.get(`${formatSocket(destination)} ${destination.protocol}`)?.(backend),
    ),
  );
}
