// Finds which differences between kube-proxy's expected and actual rules change what happens to a packet.

import { isDedicated } from '../../expect/layout.ts';
import type { Difference } from '../../expect/types.ts';
import { FAMILIES, type Family, familyOf } from '../../net/address.ts';
import { formatSocket } from '../../net/socket.ts';
import type { PortId, Route } from '../../routes/types.ts';
import { compareText, memoize, pushTo } from '../../util.ts';
import type { ServiceScope } from '../scope.ts';
import {
  type Client,
  clientsNamedBy,
  clientsOf,
  type Door,
  describeDoor,
  doorsOf,
  hairpinsOf,
  neighbourhoodOf,
} from './clients.ts';
import { type Effect, effectOn, isMild } from './effect.ts';
import { isForeignServer } from './foreign-server.ts';
import { likenessOf, singlesOut, WALKED_ONE_BY_ONE } from './likeness.ts';
import type { Site } from './site.ts';

/** One port, or one address that no port has, whose traffic is not treated as it should be. */
export interface Drift {
  port: PortId | undefined;
  route: Route | undefined;
  effect: Effect;
  /** Those that belong to the port. With none, the cause is in what all Services share. */
  differences: Difference[];
  /** Set when the effect is that of another port, whose rules differ in the same way. */
  like?: Drift;
}

export interface Survey {
  drifts: Drift[];
  /** Differences in what all Services of a family share. */
  shared: Difference[];
  /** By `portKey`. */
  differing: Map<string, Difference[]>;
}

export function portKey({ service, name, protocol, family }: PortId): string {
  return `${service}:${name} ${protocol} ${family}`;
}

function changedLines(differences: Difference[]): string[] {
  return differences.flatMap(({ lines }) => lines.filter(({ sign }) => sign !== ' ').map(({ text }) => text));
}

/** The first serious effect, or else the first mild one. Later clients cost nothing once there is a serious one. */
function worstEffect(
  site: Site,
  route: Route | undefined,
  doors: Door[],
  rounds: ((door: Door) => Client[])[],
): Effect | undefined {
  let mild: Effect | undefined;
  for (const clientsAt of rounds) {
    for (const door of doors) {
      for (const client of clientsAt(door)) {
        const effect = effectOn(site, door, client, route);
        if (effect && !isMild(effect)) return effect;
        if (!mild || effect?.kind === 'undecided') mild = effect ?? mild;
      }
    }
  }
  return mild;
}

function doorsNamedBy(site: Site, { destinations, family }: Difference): Door[] {
  return destinations.flatMap(({ ip, port, protocol }) => {
    const address = ip ?? neighbourhoodOf(site, family).nodeAddresses[0];
    return address === undefined ? [] : [{ kind: 'left-over', ip: address, port, protocol }];
  });
}

export function effectOnRoute(
  site: Site,
  route: Route,
  differences: Difference[],
  sharedClients: Client[] = [],
): Effect | undefined {
  const doors = doorsOf(site, route, true);
  // IPVS has a server for each of the node's addresses, which may be more than are tried.
  for (const door of differences.flatMap((difference) =>
    difference.tool === 'ipvs' ? doorsNamedBy(site, difference) : [],
  )) {
    const isNew =
      door.port === route.port.nodePort && !doors.some(({ ip, port }) => ip === door.ip && port === door.port);
    if (isNew) doors.push({ ...door, kind: 'node-port' });
  }
  const reachable = (door: Door, clients: Client[]): Client[] => (door.ip === '127.0.0.1' ? [] : clients);
  const named = (): Client[] =>
    clientsNamedBy(site, changedLines(differences), route.port.family).filter(
      ({ sender }) => !route.endpoints.some(({ ip }) => ip === sender.ip),
    );
  return worstEffect(site, route, doors, [
    (door) => clientsOf(site, door, route),
    (door) => reachable(door, hairpinsOf(site, route)),
    (door) => reachable(door, [...named(), ...sharedClients]),
  ]);
}

/** Addresses that the differing rules handle although no port has them. */
function leftOverDrifts(
  site: Site,
  scope: ServiceScope,
  differences: Difference[],
  routeAt: (door: Door) => Route | undefined,
): Drift[] {
  const atDoor = new Map<string, { door: Door; differences: Difference[] }>();
  for (const difference of differences.filter((difference) => !isBroad(difference))) {
    for (const door of doorsNamedBy(site, difference)) {
      if (routeAt(door) || (difference.tool === 'iptables' && routesTo(site, door).length > 0)) continue;
      const entry = atDoor.get(describeDoor(door)) ?? { door, differences: [] };
      entry.differences.push(difference);
      atDoor.set(describeDoor(door), entry);
    }
  }
  return [...atDoor.values()].flatMap(({ door, differences: own }) => {
    const [port] = own.flatMap(({ owners }) => owners);
    if (!(port && scope.includes(port.service, port)) && !scope.includesAddress(door.ip, door.port, door.protocol))
      return [];
    if (own.every(({ tool }) => tool === 'ipvs') && !port && isForeignServer(site, door)) return [];
    const effect = worstEffect(site, undefined, [door], [() => clientsOf(site, door, undefined)]);
    // Where nothing is forwarded either way, how an unused address refuses does not matter.
    const matters = effect && (effect.kind !== 'not-refused' || effect.actual?.verdict === 'forward');
    return matters ? [{ port, route: undefined, effect, differences: own }] : [];
  });
}

function routeFinder({ expectation, own }: Site): (door: Door) => Route | undefined {
  const routes = new Map<string, Route>();
  for (const route of expectation.routes) {
    const { protocol, family } = route.port;
    for (const { ip = family, port } of route.frontends) routes.set(`${ip} ${port} ${protocol}`, route);
  }
  return ({ ip, port, protocol }) =>
    routes.get(`${ip} ${port} ${protocol}`) ??
    (own.host.isLocal(ip) ? routes.get(`${familyOf(ip)} ${port} ${protocol}`) : undefined);
}

const routesByBackend = memoize(({ expectation }: Site) => {
  const routes = new Map<string, Route[]>();
  for (const route of expectation.routes) for (const { address } of route.endpoints) pushTo(routes, address, route);
  return routes;
});

function routesTo(site: Site, door: Door): Route[] {
  return (
    routesByBackend(site)
      .get(formatSocket(door))
      ?.filter(({ port }) => port.protocol === door.protocol) ?? []
  );
}

/** Whether it adds, where all Services' packets pass, an entry that is for more than one address and port. */
function isBroad(difference: Difference): boolean {
  const { tool, name, lines } = difference;
  if (isDedicated(difference) || (tool !== 'iptables' && tool !== 'nftables')) return false;
  const isNarrow = (text: string): boolean =>
    tool === 'nftables'
      ? !/\{ [^:}]*[/-]/.test(text)
      : / --[dv]port \d+ /.test(text) &&
        !text.includes(' ! -') &&
        (name === 'KUBE-NODEPORTS' || /\/(?:32|128) -[pm] |--dst-type LOCAL/.test(text));
  return lines.some(({ sign, text }) => sign === '+' && !text.startsWith(':') && !isNarrow(text));
}

export function survey(site: Site, scope: ServiceScope): Survey {
  const real = site.expectation.differences.filter(({ residue }) => !residue);
  const differing = new Map<string, Difference[]>();
  if (real.length === 0) return { drifts: [], shared: [], differing };
  const routeAt = routeFinder(site);
  const shared: Difference[] = [];
  for (const difference of real) {
    const doors = doorsNamedBy(site, difference);
    // A rule under one Service's name may still catch another's address, or the packets for its backend.
    const caught = doors.flatMap(
      (door) => routeAt(door) ?? (difference.tool === 'iptables' ? routesTo(site, door) : []),
    );
    const ports = [...difference.owners, ...caught.map(({ port }) => port)];
    for (const key of new Set(ports.map(portKey))) pushTo(differing, key, difference);
    if (difference.plumbing || isBroad(difference)) shared.push(difference);
  }
  const sharedClients = new Map<Family, Client[]>();
  for (const family of FAMILIES) {
    const ofFamily = shared.filter((difference) => difference.family === family);
    if (ofFamily.length > 0) sharedClients.set(family, clientsNamedBy(site, changedLines(ofFamily), family));
  }

  const drifts = leftOverDrifts(site, scope, real, routeAt);
  const suspects = site.expectation.routes
    .filter(
      ({ port }) =>
        (differing.has(portKey(port)) || sharedClients.has(port.family)) && scope.includes(port.service, port),
    )
    .sort((left, right) => compareText(left.port.service, right.port.service));
  const isMass = suspects.length > WALKED_ONE_BY_ONE && !shared.some((difference) => singlesOut(difference, site));
  const models = new Map<string, Drift | undefined>();
  for (const [at, route] of suspects.entries()) {
    const { port } = route;
    const differences = differing.get(portKey(port)) ?? [];
    const likeness = isMass ? likenessOf(site, route, differences) : '';
    if (at >= WALKED_ONE_BY_ONE && isMass && models.has(likeness)) {
      const like = models.get(likeness);
      if (like) drifts.push({ port, route, effect: like.effect, differences, like });
      continue;
    }
    const effect = effectOnRoute(site, route, differences, sharedClients.get(port.family));
    const drift = effect && { port, route, effect, differences };
    if (drift) drifts.push(drift);
    models.set(likeness, drift);
  }
  return { drifts, shared, differing };
}
