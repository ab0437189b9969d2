// Where the release is a guess, what another likely release would do is no fault.
import { expectedRules } from '../../expect/index.ts';
import { releasesThatFit } from '../../proxy/infer/release.ts';
import { metricsOf, releaseInMetrics } from '../../proxy/metrics.ts';
import { releaseOf } from '../../proxy/release.ts';
import type { Release } from '../../proxy/types.ts';
import { refusesGates } from '../../routes/behaviour.ts';
import type { Route } from '../../routes/types.ts';
import { type Drift, effectOnRoute, portKey } from './drift.ts';
import { type Site, siteOf } from './site.ts';

/** For each run of minors that could not be compared with real kube-proxy, those that they may behave like. */
const UNPROVEN = [
  { from: 26, to: 28, like: [25, 26, 27, 28, 29] },
  { from: 35, to: Number.POSITIVE_INFINITY, like: [34, 35, 36, 37] },
];
/** A release that explains none of so many is not tried on the rest. */
const SAMPLE = 40;

function likelyReleases({ context: { profile, state }, expectation }: Site): Release[] {
  const { release, releaseSource, config } = profile;
  const neighbours = UNPROVEN.find(({ from, to }) => from <= release.minor && release.minor <= to)?.like ?? [];
  const fitting: Release[] = releaseSource === 'metrics' ? [] : releasesThatFit(state.rules, expectation.mode, release);
  const isDoubted =
    releaseSource === 'inferred' || !fitting.includes(release) || refusesGates(release, config.featureGates);
  const running = releaseInMetrics(metricsOf(state));
  const overridden = running && running.minor !== release.minor ? [running] : [];
  return [...overridden, ...(isDoubted ? fitting : []), ...neighbours.map((minor) => releaseOf(minor))].filter(
    ({ text }) => text !== release.text,
  );
}

/** No release sends traffic to an address that is neither ready nor serving. */
function mayBeByDesign({ route, effect: { kind, actual } }: Drift): boolean {
  if (!route || kind === 'undecided') return false;
  return (
    kind !== 'wrong-backend' ||
    route.endpoints.some(({ address, ready, serving }) => (ready || serving) && address === actual?.backend)
  );
}

/** Before `ipMode`, kube-proxy served every address of a load balancer. */
function servedDespiteIpMode({ expectation }: Site, drifts: Drift[]): Drift[] {
  const ingresses = expectation.routes.flatMap(({ port }) => port.loadBalancerIngress);
  const proxied = new Set(ingresses.filter(({ viaProxy }) => viaProxy).map(({ ip }) => ip));
  return drifts.filter(({ route, effect }) => !route && proxied.has(effect.door.ip));
}

/** In IPVS mode `nodePortAddresses` can select a Service's address, and then every node port depends on that Service. */
function lendersOf({ expectation: { families, routes } }: Site): string[] {
  const selected = new Set(families.flatMap(({ nodePortIps }) => (nodePortIps === 'all' ? [] : nodePortIps)));
  return routes
    .filter(({ frontends }) => frontends.some(({ ip }) => ip && selected.has(ip)))
    .map(({ port }) => port.service);
}

function explainedBy(site: Site, release: Release, drifts: Drift[]): Drift[] {
  const { cluster, state, profile } = site.context;
  const keys = new Set([...drifts.map(({ port }) => port?.service), ...lendersOf(site)]);
  const services = new Map([...cluster.services].filter(([key]) => keys.has(key)));
  const context = {
    cluster: { ...cluster, services, earlier: new Map() },
    state,
    profile: { ...profile, mode: site.expectation.mode, release },
  };
  // Comparing all the node's rules again would be slow. These stand in, and show the same families and addresses.
  const rules = { ...expectedRules(context, () => true), addresses: state.rules.addresses };
  const { expected, expectation } = siteOf({ ...context, state: { ...state, rules } });
  const routes = new Map(expectation.routes.map((route) => [portKey(route.port), route]));
  const other = { ...site, expected };
  return drifts.filter(({ route, differences }) => {
    const { port, frontends } = route as Route;
    const twin = routes.get(portKey(port));
    // Releases differ in which frontends they serve, so try those of both.
    const wider = twin && { ...twin, frontends: twin.frontends.length > frontends.length ? twin.frontends : frontends };
    return wider && !effectOnRoute(other, wider, differences);
  });
}

export function withoutReleaseDifferences(site: Site, drifts: Drift[]): Drift[] {
  const releases = drifts.length > 0 ? likelyReleases(site) : [];
  const explained = new Set(releases.length > 0 ? servedDespiteIpMode(site, drifts) : []);
  let open = drifts.filter((drift) => mayBeByDesign(drift.like ?? drift));
  for (const release of open.length > 0 ? releases : []) {
    const sample = explainedBy(site, release, open.slice(0, SAMPLE));
    if (sample.length === 0) continue;
    for (const drift of open.length > SAMPLE ? explainedBy(site, release, open) : sample) explained.add(drift);
    open = open.filter((drift) => !explained.has(drift));
    if (open.length === 0) break;
  }
  return drifts.filter((drift) => !explained.has(drift));
}
