// Rules that kube-proxy wrote whole for an older state of a Service look different from rules that someone edited:
// they are exactly what the generator gives for some other backends or port.
import { parseSocket } from '../../../base/net/socket.ts';
import { sortedUnique } from '../../../base/util.ts';
import { frontendsOf } from '../../../model/service-ports.ts';
import { sectionKey, sectionsOf } from '../compare/sections.ts';
import { planOf, reachableBackends } from '../plan/plan.ts';
import type { Backend, ProxiedPort, ServicePortPlan } from '../plan/types.ts';
import { RENDERERS } from '../render/index.ts';
import { type FamilyInputs, familyInputsOf } from './inputs.ts';
import { type ExpectedLines, linesOf, presenceTest } from './lag.ts';
import { isDedicated } from './layout.ts';
import { settingsOf } from './settings.ts';
import type { Difference, Expectation, ExpectationContext } from './types.ts';

function backendAt(address: string, { endpoints }: ProxiedPort, { cluster }: FamilyInputs): Backend[] {
  const socket = parseSocket(address);
  if (!socket) return [];
  const nodeName =
    endpoints.find(({ ip }) => ip === socket.ip)?.nodeName ??
    cluster.index.nodes.withPodRangeHolding(socket.ip)[0]?.metadata.name;
  return [{ ...socket, address, nodeName, ready: true, serving: true, terminating: false }];
}

/** The port as the node's rules describe it. */
function portInRules(plan: ServicePortPlan, differences: Difference[], inputs: FamilyInputs): ProxiedPort {
  const { port } = plan;
  const own = differences.filter(({ owners }) =>
    owners.some(({ name, protocol }) => name === port.name && protocol === port.protocol),
  );
  const named = (wanted: '+' | '-'): string[] =>
    own.flatMap(({ lines }) => lines.flatMap(({ sign, parsed }) => (sign === wanted ? parsed.backends : [])));
  const absent = new Set(named('-'));
  const kept = reachableBackends(plan).flatMap(({ address }) => (absent.has(address) ? [] : address));
  const endpoints = sortedUnique([...kept, ...named('+')]).flatMap((address) => backendAt(address, port, inputs));
  const served = own.flatMap(({ destinations }) => destinations);
  const number = served.find((to) => to.ip === port.clusterIp && to.port !== port.port)?.port ?? port.port;
  const nodePort = served.find((to) => to.ip === undefined && to.port !== port.nodePort)?.port ?? port.nodePort;
  const old = { ...port, endpoints, port: number, nodePort };
  return { ...old, frontends: frontendsOf(old, plan.loadBalancerIps) };
}

/** Which of these Services have complete rules for another state than the API's, or no rules at all. */
export function servicesInOtherState(
  context: ExpectationContext,
  expectation: Expectation,
  services: string[],
): string[] {
  const families = familyInputsOf(context, expectation.backend).map((inputs) => {
    const sections = sectionsOf(inputs.found, inputs.family);
    return { inputs, sections, settings: settingsOf(inputs), isPresent: presenceTest(sections) };
  });
  return services.filter((service) =>
    families.every(({ inputs, sections, settings, isPresent }) => {
      const differences = expectation.differences.filter(
        ({ family, owners, residue }) =>
          !residue && family === inputs.family && owners.some((owner) => owner.service === service),
      );
      if (differences.length === 0) return true;
      const plans = expectation.plans.filter(({ port }) => port.service === service && port.family === inputs.family);
      if (plans.length === 0) return false;
      const render = (state: ServicePortPlan[]): ExpectedLines => linesOf(state, RENDERERS[inputs.mode], settings);
      const current = render(plans);
      // An empty chain may stay for a while, and so may a line that several Services share.
      const isGone = (old: ExpectedLines): boolean =>
        [...current].every(
          ([text, line]) =>
            old.has(text) ||
            line.rule === undefined ||
            !isDedicated({ ...line.section, name: line.name }) ||
            !isPresent(line),
        );
      const hasExtra = (old: ExpectedLines): boolean =>
        [...old.values()].some(
          ({ section, name, block }) =>
            section.kind === 'chain' &&
            isDedicated({ ...section, name }) &&
            sections.get(sectionKey(section))?.blocks.get(name)?.rules.length !== block.rules.length,
        );
      const none = render([]);
      const wasNeverWritten = [...current].every(
        ([text, line]) => none.has(text) || line.rule === undefined || !isPresent(line),
      );
      if (wasNeverWritten) return true;
      const old = render(plans.map((plan) => planOf(portInRules(plan, differences, inputs), settings)));
      const isOwn = (text: string): boolean => !none.has(text);
      const differs =
        [...old.keys()].some((text) => !current.has(text)) || [...current.keys()].some((text) => !old.has(text));
      return (
        differs && [...old].every(([text, line]) => !isOwn(text) || isPresent(line)) && isGone(old) && !hasExtra(old)
      );
    }),
  );
}
