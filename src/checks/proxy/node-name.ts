// Under a wrong name kube-proxy takes every endpoint for remote.
import { expectationOf } from '../../expect/index.ts';
import { logOf, missingNodeInLog, quoted } from '../../proxy/log.ts';
import type { Backend } from '../../routes/types.ts';
import { listed, memoize, sortedUnique } from '../../util.ts';
import type { Check, NodeContext } from '../types.ts';
import { editSteps, harmOf, reconfigureSteps } from './effects.ts';
import { type LocalBackend, portsInScope, servicesOf } from './local.ts';

interface Belief {
  /** Undefined when only the rules show that it is wrong. */
  name?: string;
  evidence: string[];
}

/** The endpoints on this node that a Local policy should be using. */
const underLocalPolicy = memoize((context: NodeContext): LocalBackend[] =>
  expectationOf(context).routes.flatMap(({ port, localBackends, clusterBackends = [] }) => {
    // Before 1.24 an internal Local policy narrows the one list that there is.
    const backends = localBackends ?? (port.internalPolicy === 'Local' ? clusterBackends : []);
    return backends.filter(({ nodeName }) => nodeName === context.state.node).map((backend) => ({ port, backend }));
  }),
);

/** Hairpin rules, hints, and another node's endpoints taken for local ones go wrong too. */
function alsoWrong(context: NodeContext, { name }: Belief): string[] {
  const dependsOnName = ({ nodeName, zoneHints, nodeHints }: Backend): boolean =>
    Boolean(zoneHints ?? nodeHints) ||
    (nodeName !== undefined && (nodeName === context.state.node || nodeName === name));
  const wrong = new Set(harmOf(context).services);
  return servicesOf(
    portsInScope(context).filter((port) => wrong.has(port.service) && port.endpoints.some(dependsOnName)),
  );
}

/** Every Local port is dropped as having no endpoint here, although the rules know the very endpoints that are here. */
function beliefInRules(context: NodeContext): Belief | undefined {
  const local = expectationOf(context).differences.length > 0 ? underLocalPolicy(context) : [];
  if (local.length === 0) return undefined;
  const { iptables, nftables } = expectationOf(context).actual;
  const chains = [
    ...iptables.flatMap(({ tables }) => [...tables.values()].flatMap((table) => [...table.chains.values()])),
    ...nftables.flatMap((table) => [...table.chains.values()]),
  ];
  const dropped = new Set<string>();
  const known = new Set<string>();
  for (const rule of chains.flatMap(({ rules }) => rules)) {
    const label = /"(\S+) has no local endpoints"/.exec(rule)?.[1];
    const address = /(?:--to-destination|dnat to) (\S+)$/.exec(rule)?.[1];
    if (label) dropped.add(label);
    if (address) known.add(address);
  }
  for (const { elements, elementComments } of nftables.flatMap(({ sets }) => [...sets.values()])) {
    for (const [key, label] of elementComments ?? []) if (elements.get(key) === 'drop') dropped.add(label);
  }
  if (!local.every(({ port }) => dropped.has(port.label))) return undefined;
  if (!local.some(({ backend }) => known.has(backend.address))) return undefined;
  return { evidence: [`the rules say that ${local[0]?.port.label} has no local endpoints`] };
}

function beliefOf(context: NodeContext): Belief | undefined {
  const { state, profile } = context;
  const override = profile.config.hostnameOverride?.trim().toLowerCase();
  if (override) return { name: override, evidence: [`hostnameOverride is ${override} (from ${profile.configSource})`] };
  const hostname = state.hostname?.trim().toLowerCase();
  if (hostname && profile.configSource === 'configz') {
    return { name: hostname, evidence: [`hostnameOverride is not set, and the host's name is ${hostname}`] };
  }
  const missing = missingNodeInLog(logOf(state));
  return missing ? { name: missing.name, evidence: quoted(missing.entry, 1) } : beliefInRules(context);
}

export const nodeName: Check<NodeContext> = {
  area: 'proxy',
  run(context) {
    const { state, cluster, scope, profile } = context;
    const belief = cluster.nodes.has(state.node) && !profile.replacement ? beliefOf(context) : undefined;
    if (!belief || belief.name === state.node) return { observations: [] };
    const harmed = underLocalPolicy(context).filter(({ port }) => scope.includes(port.service, port));
    const services = servicesOf(harmed.map(({ port }) => port));
    const effect =
      services.length > 0 ? `ignores the local endpoints of ${listed(services)}` : 'takes no endpoint for local';
    const why = "Set --hostname-override to the Node's name (spec.nodeName)";
    const edit = editSteps(context, why, 'pod');
    return {
      observations: [
        {
          code: 'proxy-wrong-node-name',
          severity: services.length > 0 ? 'error' : 'warning',
          cause: 'node name',
          services: sortedUnique([...services, ...alsoWrong(context, belief)]),
          ports: harmed.map(({ port: { name, protocol, family } }) => ({ name, protocol, family })),
          summary: `kube-proxy ${belief.name ? 'runs' : 'seems to run'} under another name than its Node's, so it ${effect}`,
          evidence: [
            ...belief.evidence,
            `the Node is named ${state.node}`,
            ...harmed.slice(0, 3).map(({ port, backend }) => `${port.label}: ${backend.address} serves on this node`),
          ],
          next: edit.length > 0 ? edit : reconfigureSteps(context, why),
        },
      ],
    };
  },
};
