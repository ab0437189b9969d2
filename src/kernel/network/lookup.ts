// The kernel's choice of a route: policy rules in order, then the longest prefix and lowest metric in a table.
import { type Cidr, cidrContains, type Family, familyOf, ipToNumber } from '../../base/net/address.ts';
import type { KernelRoute, NodeNetwork, RouteQuery, RouteResult, RoutingRule } from './types.ts';

export type RouteFinder = (query: RouteQuery) => RouteResult;

/** One table of one family: the best route for each first address, by prefix length, longest first. */
type RoutingTable = [prefix: number, routes: Map<bigint, KernelRoute>][];

interface FamilyRouting {
  tables: Map<string, RoutingTable>;
  /** By priority. Empty when they were not read. */
  rules: RoutingRule[];
}

/** What `ip route get` would answer. For many questions about one node, use `routeFinder`. */
export function lookupRoute(network: NodeNetwork, query: RouteQuery): RouteResult {
  return routeFinder(network)(query);
}

/** Indexes the routes once, so that a lookup does not grow with their number. */
export function routeFinder(network: NodeNetwork): RouteFinder {
  const routing = { IPv4: familyRouting(network, 'IPv4'), IPv6: familyRouting(network, 'IPv6') };
  const own = new Set([...network.devices.values()].flatMap((device) => device.addresses?.map(({ ip }) => ip) ?? []));
  return (query) => {
    const family = routing[familyOf(query.destination)];
    if (!family.tables.has('local') && own.has(query.destination)) return { kind: 'local' };
    if (family.tables.size === 0) return { kind: 'unknown' };
    return family.rules.length > 0 ? followRules(family, query) : withoutRules(family, query);
  };
}

function familyRouting(network: NodeNetwork, family: Family): FamilyRouting {
  const byTable = new Map<string, Map<number, Map<bigint, KernelRoute>>>();
  for (const route of network.routes) {
    const { destination } = route;
    if (destination.family !== family) continue;
    const lengths = byTable.get(route.table) ?? new Map<number, Map<bigint, KernelRoute>>();
    const routes = lengths.get(destination.prefix) ?? new Map<bigint, KernelRoute>();
    byTable.set(route.table, lengths.set(destination.prefix, routes));
    const existing = routes.get(destination.first);
    if (!existing || route.metric < existing.metric) routes.set(destination.first, route);
  }
  return {
    tables: new Map([...byTable].map(([name, lengths]) => [name, [...lengths].sort(([a], [b]) => b - a)])),
    rules: (network.rules ?? []).filter((rule) => rule.family === family).sort((a, b) => a.priority - b.priority),
  };
}

function bestRoute(table: RoutingTable | undefined, destination: string): KernelRoute | undefined {
  const bits = familyOf(destination) === 'IPv4' ? 32 : 128;
  const address = ipToNumber(destination);
  for (const [prefix, routes] of table ?? []) {
    const hostBits = BigInt(bits - prefix);
    const route = routes.get((address >> hostBits) << hostBits);
    if (route) return route;
  }
  return undefined;
}

function resultOf(route: KernelRoute, rule?: RoutingRule): RouteResult {
  if (route.type === 'local' || route.type === 'broadcast') return { kind: 'local' };
  if (route.type !== 'unicast') return { kind: 'no-route', route, ...(rule && { rule }) };
  return route.nextHops.length > 0 ? { kind: 'forward', route, ...(rule && { rule }) } : { kind: 'unknown' };
}

/** When the policy rules were not read, `main` is used only if no other table has a route to the destination. */
function withoutRules({ tables }: FamilyRouting, { destination }: RouteQuery): RouteResult {
  const local = bestRoute(tables.get('local'), destination);
  if (local) return resultOf(local);
  for (const [name, table] of tables) {
    if (name !== 'main' && bestRoute(table, destination)) return { kind: 'unknown' };
  }
  const route = bestRoute(tables.get('main'), destination);
  if (route && route.type !== 'throw') return resultOf(route);
  return { kind: tables.has('local') ? 'no-route' : 'unknown' };
}

function followRules(routing: FamilyRouting, query: RouteQuery): RouteResult {
  let skipTo = 0;
  for (const rule of routing.rules) {
    if (rule.priority < skipTo) continue;
    const applies = ruleApplies(rule, query);
    if (applies === false || rule.action === 'nop') continue;
    if (rule.action === 'goto') {
      // The kernel ignores a jump to a priority that no rule has.
      if (!routing.rules.some(({ priority }) => priority === rule.target)) continue;
      if (applies === undefined) return { kind: 'unknown' };
      skipTo = rule.target ?? 0;
      continue;
    }
    const result: RouteResult | undefined =
      rule.action === 'lookup' ? lookInTable(routing, rule, query) : { kind: 'no-route', rule };
    if (result) return applies ? result : { kind: 'unknown' };
  }
  return { kind: 'no-route' };
}

/** Undefined when the lookup goes on to the next rule. */
function lookInTable({ tables }: FamilyRouting, rule: RoutingRule, query: RouteQuery): RouteResult | undefined {
  const name = rule.table ?? 'main';
  const standard = name === 'main' || name === 'local' || name === 'default';
  if (!tables.has(name) && !standard && !tables.has('local')) return { kind: 'unknown' };
  const route = bestRoute(tables.get(name), query.destination);
  if (!route || route.type === 'throw') return undefined;
  // A route that refuses ends the lookup before it can be suppressed.
  const suppressible = route.type === 'unicast' || route.type === 'local';
  if (suppressible && route.destination.prefix <= (rule.suppressPrefix ?? -1)) return undefined;
  return resultOf(route, rule);
}

/** Undefined when that depends on something that the query does not say. */
function ruleApplies(rule: RoutingRule, query: RouteQuery): boolean | undefined {
  const within = (range: Cidr | undefined, ip: string | undefined): boolean =>
    range === undefined || range.prefix === 0 || (ip !== undefined && cidrContains(range, ip));
  const matches =
    within(rule.from, query.source) &&
    within(rule.to, query.destination) &&
    (rule.inDevice === undefined || rule.inDevice === (query.inDevice ?? 'lo')) &&
    (rule.mark === undefined || (((query.mark ?? 0) ^ rule.mark.value) & rule.mark.mask) === 0);
  if (matches && rule.otherSelector) return undefined;
  return matches !== (rule.inverted ?? false);
}
