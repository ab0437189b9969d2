// Draws each connection as hops, from what the path checks said and from the findings that lasted.
import { connectionKey } from '../analysis/path/connections.ts';
import { clientNodeHop, hopBrokenBy } from '../analysis/path/findings.ts';
import { hopsOf } from '../analysis/path/hops.ts';
import type { Connection, Hop, HopResult, PathContext } from '../analysis/path/types.ts';
import type { Observation } from '../analysis/types.ts';
import { formatSocket } from '../base/net/socket.ts';
import { groupBy } from '../base/util.ts';
import { objectKey } from '../model/objects.ts';
import type { ReportedPath } from './contract/report.ts';
import type { ConfirmedObservation } from './observations.ts';
import type { NodeResult } from './stages/node.ts';
import type { PathResult } from './stages/path.ts';

/** A Service may have thousands. */
const MAX_LISTED_BACKENDS = 20;

export const identityOf = ({ code, cause, services }: Observation): string => `${code} ${cause} ${services}`;

function ownNodeHop(connection: Connection, nodes: NodeResult[], { scope }: PathContext): HopResult[] {
  const { client, service, port } = connection;
  const own = nodes.find(({ node }) => node === client.node);
  const rules = own?.areas.get('rules');
  return own && rules && service && scope.includes(service, port) ? clientNodeHop(connection, own.profile, rules) : [];
}

/** The way to the resolver is one hop of the way to the TARGET. It passes only if all that a node can show of it did. */
function resolverHop(connection: Connection, drawn: DrawnPath[], read: Set<string>): HopResult[] {
  return drawn.flatMap(({ connection: toResolver, results }) =>
    [
      ...results.filter(({ state, observation }) => state === 'failed' || (state === 'not-checked' && observation)),
      ...hopsOf(toResolver, results, read).filter(({ hop, state }) => state === 'not-checked' && hop !== 'network'),
    ].map((result): HopResult => {
      const detail = `${formatSocket(toResolver.destination)}: ${result.detail}`;
      return { ...result, connection, backend: undefined, hop: 'resolver', detail };
    }),
  );
}

export interface DrawnPath {
  connection: Connection;
  results: HopResult[];
}

function reportedPath(connection: Connection, hops: Hop[]): ReportedPath {
  const { purpose, client, service, port, destination, backends } = connection;
  return {
    purpose,
    client: {
      kind: client.kind,
      node: client.node,
      ...(client.pod && { pod: objectKey(client.pod) }),
      ...(client.ip && { ip: client.ip }),
    },
    ...(service && { service }),
    ...(port && { port }),
    destination,
    backendCount: backends.length,
    backends: backends.slice(0, MAX_LISTED_BACKENDS).map(({ ip, port, node, pod }) => ({
      ip,
      port,
      ...(node && { node }),
      ...(pod && { pod: objectKey(pod) }),
    })),
    hops,
  };
}

export interface DrawnPaths {
  paths: ReportedPath[];
  /** What each of `paths` was drawn from. */
  connections: DrawnPath[];
  /** Those that were given, with `path` on each that is about a connection. */
  observations: ConfirmedObservation[];
}

/** `observations` are all of the run's that will be reported. */
export function drawPaths(
  { context, hops }: PathResult,
  nodes: NodeResult[],
  observations: ConfirmedObservation[],
): DrawnPaths {
  const lasting = new Set(observations.map(identityOf));
  const said = groupBy(hops, ({ connection }) => connectionKey(connection));
  const placed = new Set(hops.flatMap(({ observation }) => (observation ? identityOf(observation) : [])));
  const unplaced = observations.filter((observed) => !placed.has(identityOf(observed)));
  const current = new Set(context.connections);
  const resultsOf = (connection: Connection): HopResult[] => [
    ...unplaced.flatMap((observed) => hopBrokenBy(observed, connection) ?? []),
    ...(said.get(connectionKey(connection)) ?? []).flatMap((result): HopResult[] => {
      if (result.observation && lasting.has(identityOf(result.observation))) return [result];
      if (!current.has(result.connection)) return [];
      // It was seen only once, or --only or --skip leave its finding out.
      const isDropped = result.observation && result.state === 'failed';
      return [isDropped ? { ...result, state: 'not-checked', observation: undefined } : result];
    }),
    ...ownNodeHop(connection, nodes, context),
  ];
  const own = context.connections.map((connection) => ({ connection, results: resultsOf(connection) }));
  const read = new Set(context.nodes.keys());
  const toResolver = own.filter(({ connection }) => connection.purpose === 'resolver');
  const drawn = own.map(({ connection, results }) => ({
    connection,
    results: connection.purpose === 'target' ? [...results, ...resolverHop(connection, toResolver, read)] : results,
  }));

  const pathOf = new Map<string, Hop[]>();
  for (const { connection, results } of own) {
    const all = drawn.find((each) => each.connection === connection)?.results ?? results;
    for (const result of results) {
      const identity = result.observation && identityOf(result.observation);
      // Its own word comes first, where several fail one hop.
      if (identity && !pathOf.has(identity)) pathOf.set(identity, hopsOf(connection, [result, ...all], read));
    }
  }
  return {
    connections: drawn,
    paths: drawn.map(({ connection, results }) => reportedPath(connection, hopsOf(connection, results, read))),
    observations: observations.map((observed) => ({ ...observed, path: pathOf.get(identityOf(observed)) })),
  };
}
