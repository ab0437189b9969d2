// Findings about what others' rules do to Service traffic.

import { compareText } from '../../../base/util.ts';
import type { ServicePortPlan } from '../../../dataplane/kube-proxy/plan/types.ts';
import { describeLocation } from '../../../kernel/walk/describe.ts';
import { walk } from '../../../kernel/walk/index.ts';
import { stepsOf, type RuleStep as WalkStep } from '../../../kernel/walk/types.ts';
import type { Gap } from '../../../model/evidence.ts';
import type { ServiceScope } from '../../../model/scope.ts';
import type { FindingCode } from '../../catalogue/index.ts';
import { classifierOf, type PacketClassifier } from '../../traffic/classifier.ts';
import {
  clientsOf,
  describeDoor,
  type FrontendAddress,
  frontendAddressesOf,
  sampleClientsOf,
} from '../../traffic/clients.ts';
import type { NodeDataplane } from '../../traffic/dataplane.ts';
import type { CheckResult, Observation, Remedy } from '../../types.ts';
import { iptablesCommand, portRef, quoteStep, removalSteps, traceStep, traffic } from './advice.ts';
import { isPolicyEngine } from './culprit.ts';
import { portKey, type Survey } from './drift.ts';
import { type Interference, interferenceWith, isRefusal } from './interference.ts';
import { cleanupSteps } from './second-set.ts';
import { WALKED_ONE_BY_ONE } from './signature.ts';

function acceptStep({ location }: WalkStep, match: string[], nftMatch: string[], why: string): Remedy {
  const args =
    location.store === 'nftables'
      ? ['nft', 'insert', 'rule', ...location.table.split(' '), location.name, ...nftMatch, 'accept']
      : [...iptablesCommand(location), '-I', location.name, ...match, '-j', 'ACCEPT'];
  return { why: `${why}; then make that permanent in the firewall`, changes: true, run: 'node', args };
}

function acceptPortStep(culprit: WalkStep, { protocol, port }: FrontendAddress, why: string): Remedy {
  const name = protocol.toLowerCase();
  return acceptStep(culprit, ['-p', name, '--dport', `${port}`], [name, 'dport', `${port}`], why);
}

function fixSteps({ code, culprit, outcome }: Interference, frontendAddress: FrontendAddress): Remedy[] {
  if (code === 'rules-two-sets') return cleanupSteps(culprit.location);
  if (code === 'rules-may-drop' || code === 'policy') return [];
  // A firewall's last word, be it a policy or a rule that matches everything, is there on purpose.
  const isDefault =
    culprit.number === undefined || /^(?:-j |counter packets \d+ bytes \d+ )?(?:drop|reject)\b/i.test(culprit.text);
  if (code !== 'rules-dropped' || !isDefault) return removalSteps(culprit);
  if (!stepsOf(outcome.trail).some(({ does, location }) => does === 'dnat' && location.store !== 'ipvs')) {
    return [acceptPortStep(culprit, frontendAddress, 'Let this port through')];
  }
  return [
    acceptStep(
      culprit,
      ['-m', 'conntrack', '--ctstate', 'DNAT'],
      ['ct', 'status', 'dnat'],
      'Let Service traffic through',
    ),
  ];
}

function observationOf(
  interference: Interference,
  frontendAddress: FrontendAddress,
  { port }: ServicePortPlan,
): Observation {
  const { severity, client, culprit, doubt, words } = interference;
  const code = interference.code === 'policy' ? 'rules-may-drop' : (interference.code as FindingCode);
  const { location } = culprit;
  const causes: Partial<Record<FindingCode, string>> = {
    'rules-two-sets': location.store,
    'rules-may-drop': code,
    'rules-host-port-shadow': code,
  };
  return {
    code,
    severity,
    cause: causes[code] ?? `${location.table.replace(/^ip6 /, 'ip ')} ${location.name}`,
    services: [port.service],
    ports: [portRef(port)],
    summary: `${traffic(client, frontendAddress)} ${words}`,
    evidence: [
      ...(severity === 'info' && doubt && doubt.text !== culprit.text ? [quoteStep(doubt)] : []),
      quoteStep(culprit),
    ],
    next: [traceStep(frontendAddress, client), ...fixSteps(interference, frontendAddress)],
  };
}

function interferencesAt(
  dataplane: NodeDataplane,
  frontendAddress: FrontendAddress,
  plan: ServicePortPlan,
): Interference[] {
  const found = new Map<string, Interference>();
  for (const client of clientsOf(dataplane, frontendAddress, plan)) {
    for (const one of interferenceWith(dataplane, frontendAddress, client, plan)) {
      const key = `${one.code} ${one.severity} ${one.code === 'rules-dropped' ? one.culprit.location.name : ''}`;
      if (!found.has(key)) found.set(key, one);
    }
    if ([...found.values()].some(({ severity }) => severity === 'error')) break;
  }
  const all = [...found.values()];
  const errors = all.filter(({ severity }) => severity === 'error');
  return errors.length > 0 ? errors : all;
}

/** One key for each way that this frontend's packets can look to others' rules. */
function classesOf(
  dataplane: NodeDataplane,
  classifier: PacketClassifier,
  frontendAddress: FrontendAddress,
  plan: ServicePortPlan,
): string[] {
  const { host } = dataplane.allRules;
  const { family, protocol } = plan.port;
  const policy = `${plan.internalLocal} ${plan.externalLocal} ${plan.sourceRanges} ${plan.hasEndpoints}`;
  const front = `${family} ${protocol} ${frontendAddress.kind} ${policy} ${host.isLocal(frontendAddress.ip)} ${classifier.classOf(frontendAddress)}`;
  const backends = new Set<string>();
  for (const backend of [...(plan.clusterBackends ?? []), ...(plan.localBackends ?? [])]) {
    const link = host.linkTo(backend.ip);
    backends.add(`${classifier.classOf(backend)} ${'names' in link ? link.names : link.role}`);
  }
  return [`${front} ${plan.localBackends?.length === 0}`, ...[...backends].map((backend) => `${front} ${backend}`)];
}

function healthCheckObservations(dataplane: NodeDataplane, plan: ServicePortPlan): Observation[] {
  const { outside, nodeAddresses } = sampleClientsOf(dataplane, plan.port.family);
  const [ip] = nodeAddresses;
  if (plan.healthCheckNodePort === undefined || ip === undefined) return [];
  const frontendAddress: FrontendAddress = { kind: 'node-port', ip, port: plan.healthCheckNodePort, protocol: 'TCP' };
  const outcomes = walk(dataplane.allRules, outside.sender, frontendAddress);
  const culprit = outcomes.find(
    (outcome) => isRefusal(outcome) && outcome.trail && !isPolicyEngine(outcome.trail.location),
  )?.trail;
  if (!culprit) return [];
  const certain = outcomes.every(isRefusal);
  const where = describeLocation(culprit.location);
  return [
    {
      code: certain ? 'rules-health-check-filtered' : 'rules-may-drop',
      severity: certain ? 'error' : 'info',
      cause: certain ? `${culprit.location.table} ${culprit.location.name}` : 'rules-may-drop',
      services: [plan.port.service],
      summary: certain
        ? `Health check node port ${frontendAddress.port} is blocked in ${where}, so the load balancer takes this node for unhealthy`
        : `Health check node port ${frontendAddress.port} may be blocked in ${where}`,
      evidence: [quoteStep(culprit)],
      next: [
        traceStep(frontendAddress, outside),
        ...(certain ? [acceptPortStep(culprit, frontendAddress, 'Open the port')] : []),
      ],
    },
  ];
}

/** Walks a frontend unless others' rules cannot tell it from those walked before. */
function sievedWalker(
  dataplane: NodeDataplane,
  classifier: PacketClassifier,
): (frontendAddress: FrontendAddress, plan: ServicePortPlan) => Interference[] {
  /** By class, for those in which a walk found notes at most. */
  const quiet = new Map<string, Interference[]>();
  /** By all the classes of a frontend, since an alarm may be due to any one. */
  const alarms = new Map<string, Interference[]>();
  let alarmCount = 0;
  return (frontendAddress, plan) => {
    const classes = classesOf(dataplane, classifier, frontendAddress, plan);
    if (classes.every((key) => quiet.has(key))) return classes.flatMap((key) => quiet.get(key) ?? []);
    const known = alarmCount > WALKED_ONE_BY_ONE && alarms.get(classes.join());
    if (known) return known;
    const found = interferencesAt(dataplane, frontendAddress, plan);
    if (found.every(({ severity }) => severity === 'info')) {
      for (const key of classes) quiet.set(key, found.length === 0 ? [] : (quiet.get(key) ?? found));
    } else {
      alarmCount++;
      alarms.set(
        classes.join(),
        found.map((one) => ({
          ...one,
          words: `fares like that to ${describeDoor(frontendAddress)}, which ${one.words}`,
        })),
      );
    }
    return found;
  };
}

function undecidedGap({ client, words, doubt, culprit }: Interference, frontendAddress: FrontendAddress): Gap {
  return {
    reasonCode: 'undecided-rule',
    reason: `${traffic(client, frontendAddress)} ${words}: ${quoteStep(doubt ?? culprit)}`,
  };
}

export function checkForeignRules(dataplane: NodeDataplane, scope: ServiceScope, { differing }: Survey): CheckResult {
  const { expectation, context, allRules: whole } = dataplane;
  const classifier = classifierOf(whole, whole.ownsIpvs ? [] : context.state.rules.virtualServers);
  const result: CheckResult = { observations: [] };
  if (classifier.empty) return result;
  const sieved = sievedWalker(dataplane, classifier);
  const plans = expectation.plans.filter(({ port }) => scope.includes(port.service, port));
  for (const plan of plans.sort((left, right) => compareText(left.port.service, right.port.service))) {
    const isTarget = scope.isTarget(plan.port.service);
    // A port whose own rules differ may have other backends than the sieve goes by.
    const apart = isTarget || (differing.size <= WALKED_ONE_BY_ONE && differing.has(portKey(plan.port)));
    const told = new Set<string>();
    for (const frontendAddress of frontendAddressesOf(dataplane, plan, false)) {
      for (const one of apart ? interferencesAt(dataplane, frontendAddress, plan) : sieved(frontendAddress, plan)) {
        const key = `${one.code} ${one.severity} ${one.severity === 'info' ? '' : one.culprit.location.name}`;
        if (told.has(key) || (one.code === 'policy' && !isTarget)) continue;
        told.add(key);
        if (one.code === 'undecided') result.gap ??= undecidedGap(one, frontendAddress);
        else result.observations.push(observationOf(one, frontendAddress, plan));
      }
    }
    result.observations.push(...healthCheckObservations(dataplane, plan));
  }
  return result;
}
