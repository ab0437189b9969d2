// Where the release is a guess, what another likely release would do is no fault.
import { rulesetOf } from '../../kernel/ruleset.ts';
import { releasesThatFit } from '../../proxy/infer/release.ts';
import { releaseOf } from '../../proxy/release.ts';
import type { Release } from '../../proxy/types.ts';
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
  const { release, releaseSource } = profile;
  const neighbours = UNPROVEN.find(({ from, to }) => from <= release.minor && release.minor <= to)?.like ?? [];
  const fitting: Release[] = releaseSource === 'metrics' ? [] : releasesThatFit(state.rules, expectation.mode, release);
  const isDoubted = releaseSource === 'inferred' || !fitting.includes(release);
  return [...(isDoubted ? fitting : []), ...neighbours.map((minor) => releaseOf(minor))].filter(
    ({ text }) => text !== release.text,
  );
}

/** No release sends traffic to an address that is not a serving endpoint. */
function mayBeByDesign({ route, effect: { kind, actual } }: Drift): boolean {
  if (!route || kind === 'undecided') return false;
  return (
    kind !== 'wrong-backend' || route.endpoints.some(({ address, serving }) => serving && address === actual?.backend)
  );
}

/** Before `ipMode`, kube-proxy served every address of a load balancer. */
function servedDespiteIpMode({ expectation }: Site, drifts: Drift[]): Drift[] {
  const ingresses = expectation.routes.flatMap(({ port }) => port.loadBalancerIngress);
  const proxied = new Set(ingresses.filter(({ viaProxy }) => viaProxy).map(({ ip }) => ip));
  return drifts.filter(({ route, effect }) => !route && proxied.has(effect.door.ip));
}

function explainedBy(site: Site, release: Release, drifts: Drift[]): Drift[] {
  const { cluster, state, profile } = site.context;
  const keys = new Set(drifts.map(({ port }) => port?.service));
  const services = new Map([...cluster.services].filter(([key]) => keys.has(key)));
  // Only the expected rules are wanted, so the node's own are left out of the comparison.
  const { expected, expectation } = siteOf({
    cluster: { ...cluster, services, earlier: new Map() },
    state: { ...state, rules: rulesetOf({ addresses: state.rules.addresses }) },
    profile: { ...profile, mode: site.expectation.mode, release },
  });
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
