// Ties the generator to one node: what it should have, what it has, and how the two differ.
import { compareSections } from '../compare/index.ts';
import { type Section, sectionKey, sectionsOf } from '../compare/sections.ts';
import { mergeRulesets } from '../kernel/ruleset.ts';
import type { IptablesBackend, Ruleset } from '../kernel/types.ts';
import { RENDERERS } from '../modes/index.ts';
import { FAMILIES } from '../net/address.ts';
import { behaviourOf } from '../routes/behaviour.ts';
import { servicePortsOf } from '../routes/ports.ts';
import type { ProxiedPort, Route } from '../routes/types.ts';
import type { Gap } from '../snapshot/types.ts';
import type { ClusterView } from '../snapshot/view.ts';
import { groupBy, memoize, unique } from '../util.ts';
import { backendsInUse, familyRules, gapsOf, hasProxyRules, ownedRules } from './actual.ts';
import type { Site } from './addresses.ts';
import { attribute } from './attribute.ts';
import { fitChanges, routesOf } from './lag.ts';
import { orderingOf } from './layout.ts';
import { Owners } from './owners.ts';
import { sift } from './residue.ts';
import { settingsOf } from './settings.ts';
import type { Difference, Expectation, ExpectationContext, FamilyFacts } from './types.ts';

export { isProxyChain } from '../modes/names.ts';

interface FamilyExpectation {
  facts: FamilyFacts;
  routes: Route[];
  expected: Ruleset;
  actual: Ruleset;
  differences: Difference[];
  gap: Gap | undefined;
}

const portsByFamily = memoize((services: ClusterView['services']) =>
  groupBy([...services.values()].flatMap(servicePortsOf), ({ family }) => family),
);

/** Without the Node object, its zone and pod CIDR are unknown, and so are the rules that follow from them. */
function withoutNode({
  cluster,
  state,
  profile,
  ports,
}: Site): { gap: Gap; services: Set<string> | 'all' } | undefined {
  const isHinted = ({ endpoints }: ProxiedPort): boolean => endpoints.some(({ zoneHints }) => zoneHints);
  const services =
    profile.config.detectLocalMode === 'NodeCIDR' ? 'all' : new Set(ports.filter(isHinted).map((port) => port.service));
  if (services !== 'all' && services.size === 0) return undefined;
  const reason = `Some rules depend on the Node object of ${state.node}, which was not read`;
  return { gap: { reasonCode: cluster.gaps.Node?.reasonCode ?? 'not-collected', reason }, services };
}

function expectFamily(site: Site): FamilyExpectation {
  const { cluster, state, mode, family, found } = site;
  const settings = settingsOf(site);
  const render = RENDERERS[mode];
  const foundSections = cluster.earlier.size > 0 ? sectionsOf(found, family) : undefined;
  const fits = fitChanges(cluster, render, settings, (section: Section) => foundSections?.get(sectionKey(section)));
  const routes = [
    ...[...cluster.services.values()].flatMap((service) => (fits.has(service.key) ? [] : routesOf(service, settings))),
    ...[...fits.values()].flatMap((fit) => fit.routes),
  ];
  const expected = render(routes, settings);
  const actual = ownedRules(found, expected, state);
  const { nodeIp, podTraffic, nodePortIps, hostIps } = settings;
  const facts = {
    family,
    nodeIp,
    podTraffic,
    nodePortIps: mode === 'ipvs' && nodePortIps === 'all' ? hostIps : nodePortIps,
  };
  const result = { facts, routes, expected, actual };

  const unknown = site.node ? undefined : withoutNode(site);
  const unlisted =
    cluster.gaps.Service ?? cluster.gaps.EndpointSlice ?? (unknown?.services === 'all' ? unknown.gap : undefined);
  if (unlisted) return { ...result, differences: [], gap: unlisted };
  const gaps = gapsOf(state, mode, found);
  const whole = (ruleset: Ruleset): Map<string, Section> =>
    new Map([...sectionsOf(ruleset, family)].filter(([, { tool }]) => !gaps[tool]));
  const owners = new Owners(routes, family);
  const blocks = compareSections(whole(expected), whole(actual), orderingOf(mode));
  const differences = sift(attribute(blocks, owners, mode), { site, settings, expected, owners, fits });
  const isUnknown = ({ service }: { service: string }): boolean =>
    unknown?.services !== 'all' && !!unknown?.services.has(service);
  return {
    ...result,
    differences: unknown ? differences.filter((difference) => !difference.owners.some(isUnknown)) : differences,
    gap: Object.values(gaps).find(Boolean) ?? unknown?.gap,
  };
}

function expectOn(context: ExpectationContext, backend: IptablesBackend | undefined): Expectation {
  const { cluster, state, profile } = context;
  const mode = profile.mode ?? 'iptables';
  const lately = [...cluster.earlier.values()].flat().flatMap(servicePortsOf);
  const served = unique([...portsByFamily(cluster.services).keys(), ...lately.map(({ family }) => family)]);
  const found = FAMILIES.map((family) => ({ family, found: familyRules(state.rules, mode, family, backend) }));
  const active = found.filter(({ family, found }) => served.includes(family) || hasProxyRules(found));
  // A single-stack kube-proxy shows only in a whole dump of the other family that lacks its rules.
  const dualStack = found.every(
    ({ found }) => hasProxyRules(found) || Object.values(gapsOf(state, mode, found)).some(Boolean),
  );
  const parts = (active.length > 0 ? active : found.slice(0, 1)).map((part) =>
    expectFamily({
      cluster,
      state,
      profile,
      ...part,
      mode,
      behaviour: behaviourOf(profile.release, profile.config.featureGates),
      node: cluster.nodes.get(state.node),
      ports: portsByFamily(cluster.services).get(part.family) ?? [],
      dualStack: dualStack || served.length > 1,
    }),
  );
  return {
    mode,
    backend,
    families: parts.map(({ facts }) => facts),
    routes: parts.flatMap(({ routes }) => routes),
    expected: mergeRulesets(parts.map(({ expected }) => expected)),
    actual: mergeRulesets(parts.map(({ actual }) => actual)),
    differences: parts.flatMap(({ differences }) => differences),
    gap: parts.find(({ gap }) => gap)?.gap,
  };
}

/** Where both backends hold kube-proxy's chains, the one that is nearer the truth is its own. */
function expect(context: ExpectationContext): Expectation {
  const backends = context.profile.mode === 'nftables' ? [undefined] : backendsInUse(context.state.rules);
  const faults = ({ differences, gap }: Expectation): number =>
    differences.filter(({ residue }) => !residue).length + (gap ? 0.5 : 0);
  return backends
    .map((backend) => expectOn(context, backend))
    .reduce((best, other) => (faults(other) < faults(best) ? other : best));
}

const known = memoize((state: ExpectationContext['state']) =>
  memoize((cluster: ClusterView) =>
    memoize((profile: ExpectationContext['profile']) => expect({ cluster, state, profile })),
  ),
);

export function expectationOf({ cluster, state, profile }: ExpectationContext): Expectation {
  return known(state)(cluster)(profile);
}
