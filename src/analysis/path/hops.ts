// Merges the results of all checks and backends into one line for each hop.
import { formatSocket } from '../../base/net/socket.ts';
import { counted, groupBy, listed, unique } from '../../base/util.ts';
import { type Connection, HOP_KINDS, type Hop, type HopKind, type HopResult, type PathBackend } from './types.ts';

/** The hops that belong to the way to one backend. */
const BACKEND_HOPS: readonly HopKind[] = ['route', 'network', 'backend-node', 'ingress-policy', 'socket', 'reply'];

export function hopKindsOf({ purpose, client }: Connection): HopKind[] {
  const absent: Partial<Record<HopKind, boolean>> = {
    resolver: purpose === 'resolver' || !client.pod,
    'egress-policy': !client.pod,
  };
  return HOP_KINDS.filter((hop) => !absent[hop]);
}

function plain({ hop, state, node, detail }: Hop): Hop {
  return { hop, state, ...(node && { node }), detail };
}

function unanswered(hop: HopKind, { client, backends }: Connection, left: PathBackend[], read: Set<string>): Hop {
  const nodes = unique(left.flatMap(({ node }) => node ?? []));
  const unread = nodes.filter((node) => !read.has(node));
  const notChecked = (detail: string): Hop => ({ hop, state: 'not-checked', detail });
  if (!BACKEND_HOPS.includes(hop)) return notChecked('no check could tell');
  if (backends.length === 0) return notChecked('there is no backend to follow');
  if (hop === 'network') {
    return left.every(({ node }) => node === client.node)
      ? { hop, state: 'passed', detail: 'the client and the backends are on one node' }
      : notChecked('no node shows what happens between nodes');
  }
  if (nodes.length === 0) return notChecked(`${listed(left.map(formatSocket), 2)} is outside the cluster's nodes`);
  if (unread.length > 0 && hop !== 'ingress-policy')
    return notChecked(`${listed(unread, 2)} ${unread.length > 1 ? 'were' : 'was'} not read`);
  const some = left.length < backends.length ? ` for ${left.length} of ${counted(backends.length, 'backend')}` : '';
  return notChecked(`no check could tell${some}`);
}

function mergedHop(hop: HopKind, connection: Connection, results: HopResult[], read: Set<string>): Hop {
  const worst = results.find(({ state }) => state === 'failed') ?? results.find(({ state }) => state === 'not-checked');
  if (worst) return plain(worst);
  const covered = new Set(results.map(({ backend }) => backend && formatSocket(backend)));
  const left = connection.backends.filter(
    (backend) =>
      !covered.has(formatSocket(backend)) &&
      !(hop === 'network' && results.length > 0 && backend.node === connection.client.node),
  );
  const [first] = results;
  if (!first || (!covered.has(undefined) && left.length > 0)) return unanswered(hop, connection, left, read);
  const nodes = unique(results.flatMap(({ node }) => node ?? []));
  return plain({ ...first, node: nodes.length === 1 ? nodes[0] : undefined });
}

/** A hop has passed only when some check says so for every backend, and none says otherwise. */
export function hopsOf(connection: Connection, results: HopResult[], read: Set<string>): Hop[] {
  const byKind = groupBy(results, ({ hop }) => hop);
  return hopKindsOf(connection).map((hop) => mergedHop(hop, connection, byKind.get(hop) ?? [], read));
}
