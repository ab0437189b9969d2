// Upstream bugs, named only when both the release and what was seen on the node fit.

import { groupBy, memoize, sortedUnique } from '../../../base/util.ts';
import { compareReleases, releaseOf } from '../../../dataplane/kube-proxy/config/release.ts';
import type { ProxyMode, Release } from '../../../dataplane/kube-proxy/config/types.ts';
import { servesMetrics } from '../../../dataplane/kube-proxy/discover/signs.ts';
import { expectationOf } from '../../../dataplane/kube-proxy/expect/index.ts';
import { servicePortsOf } from '../../../dataplane/kube-proxy/plan/ports.ts';
import type { ProxiedPort, ServicePortPlan } from '../../../dataplane/kube-proxy/plan/types.ts';
import { STALE_RULE_CODES, WORKLESS_CODES } from '../../catalogue/proxy.ts';
import type { Check, NodeContext, Observation, Remedy } from '../../types.ts';
import { wrongRules } from './effects.ts';

interface UpstreamBug {
  /** In kubernetes/kubernetes. */
  issue: number;
  /** Completes "kube-proxy 1.34.3 ". */
  flaw: string;
  since: Release;
  /** The first release of each minor that has the fix, oldest first. Empty when there is none yet. */
  fixes: Release[];
}

interface KnownBug extends UpstreamBug {
  explains(observation: Observation, context: NodeContext): boolean;
}

/** Under wrong rules, stale flows need no bug. */
function staleFlows(cause: RegExp): KnownBug['explains'] {
  return (observation, context) =>
    observation.code === 'conntrack-stale-udp' &&
    cause.test(observation.cause) &&
    !servicesWithWrongRules(context).has(observation.services[0]);
}

/** Undefined stands for a deleted Service, whose flows have no name even where its rules do. */
const servicesWithWrongRules = memoize(
  (context: NodeContext) =>
    new Set(
      wrongRules(context).flatMap(({ services }) =>
        services.length > 0
          ? services.map((key) => (context.cluster.services.get(key)?.service ? key : undefined))
          : [undefined],
      ),
    ),
);

function wrongRulesOf(test: (port: ProxiedPort) => boolean): KnownBug['explains'] {
  return ({ code, services }, { cluster }) =>
    STALE_RULE_CODES.includes(code) &&
    services.length > 0 &&
    services.every((key) => {
      const service = cluster.services.get(key);
      return service !== undefined && servicePortsOf(service).some(test);
    });
}

const KNOWN_BUGS: KnownBug[] = [
  {
    issue: 105657,
    flaw: 'clears UDP flows before the first endpoint is ready, and not again after',
    since: releaseOf(22),
    fixes: [releaseOf(23)],
    explains: staleFlows(/^never-translated/),
  },
  {
    issue: 125467,
    flaw: 'keeps the UDP flows of an endpoint that stopped serving before it was removed',
    since: releaseOf(29),
    fixes: [releaseOf(29, 10), releaseOf(30, 6), releaseOf(31, 2)],
    explains: staleFlows(/^(dead-target|no-endpoints)/),
  },
  {
    issue: 130542,
    flaw: "keeps UDP flows when only the endpoint's port changes",
    since: releaseOf(32),
    fixes: [releaseOf(34)],
    explains: staleFlows(/^port-changed/),
  },
  {
    issue: 139628,
    flaw: 'keeps the UDP flows of a Service that has no serving endpoint left',
    since: releaseOf(32),
    fixes: [releaseOf(37)],
    explains: staleFlows(/^no-endpoints address/),
  },
  {
    issue: 139628,
    flaw: 'keeps UDP flows through the node port of a Service that has no serving endpoint left',
    since: releaseOf(32),
    fixes: [],
    explains: staleFlows(/^no-endpoints node-port/),
  },
  {
    issue: 141371,
    flaw: 'keeps the UDP flows of a deleted Service or port',
    since: releaseOf(32),
    fixes: [releaseOf(38)],
    explains: staleFlows(/^(service-deleted|port-removed)/),
  },
  {
    issue: 121362,
    flaw: 'can lose an update in a partial sync',
    since: releaseOf(27),
    fixes: [releaseOf(27, 11), releaseOf(28, 7), releaseOf(29, 2)],
    explains: ({ code, services }, { profile, state }) =>
      profile.mode === 'iptables' &&
      servesMetrics(state) &&
      services.length === 1 &&
      ['rules-wrong-backend', 'rules-missing-backend'].includes(code),
  },
  {
    issue: 135266,
    flaw: 'can drop an address that a terminating and a ready Pod share',
    since: releaseOf(22),
    fixes: [releaseOf(36)],
    explains: wrongRulesOf(({ endpoints }) =>
      endpoints.some(({ ready, copies }) => ready && copies?.some(({ terminating }) => terminating)),
    ),
  },
];

/** Its rules are just what the release should write, so no other check sees it. */
interface BugInRules extends UpstreamBug {
  mode: ProxyMode;
  harms(plan: ServicePortPlan): boolean;
}

const FLAWS_IN_RULES: BugInRules[] = [
  {
    issue: 131765,
    flaw: "drops pods' and the node's own traffic to an external address under a Local policy, where it has no endpoint",
    since: releaseOf(30),
    fixes: [releaseOf(33, 6)],
    mode: 'nftables',
    harms: ({ externalLocal, hasEndpoints, localBackends, frontends }) =>
      externalLocal &&
      hasEndpoints &&
      !localBackends?.length &&
      frontends.some(({ kind }) => kind === 'load-balancer' || kind === 'external-ip'),
  },
  {
    issue: 132722,
    flaw: "ignores a source range of /0 in IPVS mode, and so drops traffic to the load balancer's address",
    since: releaseOf(22),
    fixes: [releaseOf(34)],
    mode: 'ipvs',
    harms: ({ sourceRanges = [], loadBalancerIps }) =>
      loadBalancerIps.length > 0 && sourceRanges.some((range) => range.endsWith('/0')),
  },
];

/** For TARGETs alone: whether any packet reaches the node with such an address is not known. */
function flawsInRules(context: NodeContext): Observation[] {
  const { profile, scope } = context;
  if (scope.targets.length === 0) return [];
  return FLAWS_IN_RULES.filter((bug) => bug.mode === profile.mode && hasBug(bug, profile.release)).flatMap((bug) => {
    const harmed = expectationOf(context)
      .plans.filter(({ port }) => scope.isTarget(port.service) && scope.includes(port.service, port))
      .filter(bug.harms)
      .map(({ port }) => port.service);
    return harmed.length > 0 ? observe(bug, profile.release, harmed, look('See the rules that drop it', 'rules')) : [];
  });
}

function hasBug({ since, fixes }: UpstreamBug, release: Release): boolean {
  const fix = fixes.find(({ minor }) => minor === release.minor) ?? fixes.at(-1);
  return compareReleases(release, since) >= 0 && (!fix || compareReleases(release, fix) < 0);
}

function observe(bug: UpstreamBug, release: Release, services: string[], step: Remedy): Observation {
  const fix = bug.fixes.find((each) => compareReleases(each, release) > 0);
  const remedy = fix ? `fixed in ${fix.patch === 0 ? `1.${fix.minor}` : fix.text}` : 'no release is known to fix it';
  return {
    code: 'proxy-known-bug',
    severity: 'warning',
    cause: `${release.text} ${bug.flaw}`,
    services: sortedUnique(services),
    summary: `kube-proxy ${release.text} ${bug.flaw}; ${remedy}`,
    evidence: [`upstream: https://github.com/kubernetes/kubernetes/issues/${bug.issue}`],
    next: [{ ...step, args: [...step.args, ...services.slice(0, 1)] }],
  };
}

const look = (why: string, subcommand: string): Remedy => ({
  why,
  changes: false,
  run: 'plugin',
  args: [subcommand],
  nodes: 'first',
});

function behindEffects(bug: KnownBug, release: Release, effects: Observation[]): Observation {
  const step =
    effects[0]?.code === 'conntrack-stale-udp'
      ? look('Until you upgrade, look for such flows after each change', 'conntrack')
      : look('See which rules are wrong', 'diff');
  const observation = observe(
    bug,
    release,
    effects.flatMap(({ services }) => services),
    step,
  );
  return effects.every(({ severity }) => severity === 'info') ? { ...observation, severity: 'info' } : observation;
}

export const knownBugs: Check<NodeContext> = {
  area: 'proxy',
  run(context) {
    const { profile, seen } = context;
    const { release } = profile;
    const isWorkless = seen.some(({ code }) => WORKLESS_CODES.includes(code));
    if (profile.releaseSource === 'inferred' || profile.replacement || isWorkless) return { observations: [] };
    const bugs = KNOWN_BUGS.filter((bug) => hasBug(bug, release));
    const explained = groupBy(seen, (observation) => bugs.find((bug) => bug.explains(observation, context)));
    const observations = [...explained].flatMap(([bug, effects]) => (bug ? behindEffects(bug, release, effects) : []));
    return { observations: [...observations, ...flawsInRules(context)] };
  },
};
