// What would happen differently if this node's kube-proxy ran in another mode.
import type { ExpectationContext } from '../../expect/types.ts';
import { isLoopback } from '../../net/address.ts';
import type { ProxyMode, Release } from '../../proxy/types.ts';
import type { Route } from '../../routes/types.ts';
import { counted, unique } from '../../util.ts';
import { walk } from '../../walk/index.ts';
import type { Outcome } from '../../walk/types.ts';
import type { ServiceScope } from '../scope.ts';
import type { PortRef } from '../types.ts';
import { portRef } from './advice.ts';
import { clientsOf, type Door, describeDoor, doorsOf } from './clients.ts';
import { type Site, siteOf } from './site.ts';

export type ModeChangeKind = 'localhost-node-port' | 'node-port-address' | 'local-policy' | 'masquerade' | 'other';

export interface ModeChange {
  kind: ModeChangeKind;
  service: string;
  port: PortRef;
  /** `127.0.0.1:30080/tcp`. */
  destination: string;
  clients: string[];
  /** What happens to the traffic, in words. */
  before: string;
  after: string;
}

export interface ModeComparison {
  node: string;
  from: ProxyMode;
  to: ProxyMode;
  /** The release that the new mode was worked out for. */
  version: string;
  changes: ModeChange[];
}

/** Where a node's release is too old for nftables, the first in which the mode is generally available. */
const NFTABLES_SINCE = 31;
const NFTABLES_STABLE: Release = { minor: 33, patch: 6, text: '1.33.6' };
const FATES = { drop: 'is dropped', reject: 'is rejected', untouched: 'is not served', unknown: 'is undecided' };

function fateOf(outcomes: Outcome[], withSource: boolean): string {
  const fates = outcomes.map(({ verdict, masquerade }) => {
    if (verdict !== 'forward') return FATES[verdict];
    const reached = `reaches ${counted(unique(outcomes.map(({ backend }) => backend)).length, 'backend')}`;
    return withSource ? `${reached} ${masquerade ? 'masqueraded' : 'with its source kept'}` : reached;
  });
  return unique(fates).join(' or ');
}

function kindOf(door: Door, route: Route, before: Outcome[], after: Outcome[]): ModeChangeKind | undefined {
  const same = (keyOf: (outcome: Outcome) => string): boolean =>
    unique(before.map(keyOf)).sort().join() === unique(after.map(keyOf)).sort().join();
  if (same(({ verdict, backend }) => (verdict === 'forward' ? `${backend}` : verdict))) {
    return same(({ backend, masquerade }) => (masquerade ? `${backend}` : '')) ? undefined : 'masquerade';
  }
  const isServed = (outcomes: Outcome[]): boolean => outcomes.some(({ verdict }) => verdict !== 'untouched');
  if (door.kind === 'node-port' && isServed(before) !== isServed(after)) {
    if (![...before, ...after].some(({ verdict }) => verdict === 'forward')) return undefined;
    return isLoopback(door.ip) ? 'localhost-node-port' : 'node-port-address';
  }
  return (door.kind === 'cluster-ip' ? route.internalLocal : route.externalLocal) ? 'local-policy' : 'other';
}

function changesOf(now: Site, then: Site, route: Route): ModeChange[] {
  const changes = new Map<string, ModeChange>();
  for (const door of doorsOf(now, route, true)) {
    for (const { name, sender } of clientsOf(now, door, route)) {
      const [old, future] = [walk(now.expected, sender, door), walk(then.expected, sender, door)];
      const kind = kindOf(door, route, old, future);
      // The node's own packets end up with one of its addresses either way.
      if (!kind || (kind === 'masquerade' && sender.kind === 'node')) continue;
      const [before, after] = [fateOf(old, kind === 'masquerade'), fateOf(future, kind === 'masquerade')];
      const destination = describeDoor(door);
      const key = `${destination} ${before} ${after}`;
      const clients = [...(changes.get(key)?.clients ?? []), name];
      changes.set(key, {
        kind,
        service: route.port.service,
        port: portRef(route.port),
        destination,
        clients,
        before,
        after,
      });
    }
  }
  return [...changes.values()];
}

/** Compares the rules expected now with those expected in the other mode, under the same configuration. */
export function compareModes(context: ExpectationContext & { scope: ServiceScope }, to: ProxyMode): ModeComparison {
  const { profile, scope, state } = context;
  const release = to === 'nftables' && profile.release.minor < NFTABLES_SINCE ? NFTABLES_STABLE : profile.release;
  const now = siteOf(context);
  const then = siteOf({ ...context, profile: { ...profile, mode: to, release } });
  const changes = now.expectation.routes
    .filter(({ port }) => scope.includes(port.service, port))
    .flatMap((route) => changesOf(now, then, route));
  return { node: state.node, from: now.expectation.mode, to, version: release.text, changes };
}
