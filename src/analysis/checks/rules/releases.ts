// When the release is only a guess, behaviour that fits another likely release is not a fault.

import { releaseOf } from '../../../dataplane/kube-proxy/config/release.ts';
import type { Release } from '../../../dataplane/kube-proxy/config/types.ts';
import { metricsOf, releaseInMetrics } from '../../../dataplane/kube-proxy/discover/metrics.ts';
import { expectedRules } from '../../../dataplane/kube-proxy/expect/index.ts';
import { releasesThatFit } from '../../../dataplane/kube-proxy/infer/release.ts';
import { minorsLike, refusesGates } from '../../../dataplane/kube-proxy/plan/behaviour.ts';
import type { ServicePortPlan } from '../../../dataplane/kube-proxy/plan/types.ts';
import { ServiceIndex } from '../../../model/index/services.ts';
import { dataplaneOf, type NodeDataplane } from '../../traffic/dataplane.ts';
import { type Drift, effectOnPlan, portKey } from './drift.ts';

/** A release is first tried on this many drifts. If it explains none, it is not tried on the rest. */
const SAMPLE = 40;

function likelyReleases({ context: { profile, state }, expectation }: NodeDataplane): Release[] {
  const { release, releaseSource, config } = profile;
  const neighbours = minorsLike(release);
  const fitting: Release[] = releaseSource === 'metrics' ? [] : releasesThatFit(state.rules, expectation.mode, release);
  const isUncertain =
    releaseSource === 'inferred' || !fitting.includes(release) || refusesGates(release, config.featureGates);
  const running = releaseInMetrics(metricsOf(state));
  const overridden = running && running.minor !== release.minor ? [running] : [];
  return [...overridden, ...(isUncertain ? fitting : []), ...neighbours.map((minor) => releaseOf(minor))].filter(
    ({ text }) => text !== release.text,
  );
}

/** No release sends traffic to an address that is neither ready nor serving. */
function mayBeByDesign({ plan, effect: { kind, actual } }: Drift): boolean {
  if (!plan || kind === 'undecided') return false;
  return (
    kind !== 'wrong-backend' ||
    plan.endpoints.some(({ address, ready, serving }) => (ready || serving) && address === actual?.backend)
  );
}

/** Before `ipMode`, kube-proxy served every address of a load balancer. */
function servedDespiteIpMode({ expectation }: NodeDataplane, drifts: Drift[]): Drift[] {
  const ingresses = expectation.plans.flatMap(({ port }) => port.loadBalancerIngress);
  const proxied = new Set(ingresses.filter(({ viaProxy }) => viaProxy).map(({ ip }) => ip));
  return drifts.filter(({ plan, effect }) => !plan && proxied.has(effect.frontendAddress.ip));
}

/** In IPVS mode `nodePortAddresses` can select a Service's address, and then every node port depends on that Service. */
function servicesHostingNodePorts({ expectation: { families, plans } }: NodeDataplane): string[] {
  const selected = new Set(families.flatMap(({ nodePortIps }) => (nodePortIps === 'all' ? [] : nodePortIps)));
  return plans
    .filter(({ frontends }) => frontends.some(({ ip }) => ip && selected.has(ip)))
    .map(({ port }) => port.service);
}

function explainedBy(dataplane: NodeDataplane, release: Release, drifts: Drift[]): Drift[] {
  const { cluster, state, profile } = dataplane.context;
  const keys = new Set([...drifts.map(({ port }) => port?.service), ...servicesHostingNodePorts(dataplane)]);
  const services = new ServiceIndex([...cluster.services].filter(([key]) => keys.has(key)));
  const context = {
    cluster: { ...cluster, services, earlier: new Map() },
    state,
    profile: { ...profile, mode: dataplane.expectation.mode, release },
  };
  // Comparing all the node's rules again would be slow. The expected rules replace them, and give the same families and
  // addresses.
  const rules = { ...expectedRules(context, () => true), addresses: state.rules.addresses };
  const { expectedOnly, expectation } = dataplaneOf({ ...context, state: { ...state, rules } });
  const plans = new Map(expectation.plans.map((plan) => [portKey(plan.port), plan]));
  const other = { ...dataplane, expectedOnly };
  return drifts.filter(({ plan, differences }) => {
    const { port, frontends } = plan as ServicePortPlan;
    const counterpart = plans.get(portKey(port));
    // Releases differ in which frontends they serve, so try those of both.
    const wider = counterpart && {
      ...counterpart,
      frontends: counterpart.frontends.length > frontends.length ? counterpart.frontends : frontends,
    };
    return wider && !effectOnPlan(other, wider, differences);
  });
}

export function withoutReleaseDifferences(dataplane: NodeDataplane, drifts: Drift[]): Drift[] {
  const releases = drifts.length > 0 ? likelyReleases(dataplane) : [];
  const explained = new Set(releases.length > 0 ? servedDespiteIpMode(dataplane, drifts) : []);
  let open = drifts.filter((drift) => mayBeByDesign(drift.like ?? drift));
  for (const release of open.length > 0 ? releases : []) {
    const sample = explainedBy(dataplane, release, open.slice(0, SAMPLE));
    if (sample.length === 0) continue;
    for (const drift of open.length > SAMPLE ? explainedBy(dataplane, release, open) : sample) explained.add(drift);
    open = open.filter((drift) => !explained.has(drift));
    if (open.length === 0) break;
  }
  return drifts.filter((drift) => !explained.has(drift));
}
