// Findings about what others' rules do to Service traffic.
import type { Route } from '../../routes/types.ts';
import type { Gap } from '../../snapshot/types.ts';
import { compareText } from '../../util.ts';
import { describeLocation } from '../../walk/describe.ts';
import { walk } from '../../walk/index.ts';
import { stepsOf, type Step as WalkStep } from '../../walk/types.ts';
import type { FindingCode } from '../catalogue/index.ts';
import type { ServiceScope } from '../scope.ts';
import type { CheckResult, Observation, Step } from '../types.ts';
import { iptablesCommand, portRef, quoteStep, removalSteps, traceStep, traffic } from './advice.ts';
import { clientsOf, type Door, describeDoor, doorsOf, neighbourhoodOf } from './clients.ts';
import { isPolicyEngine } from './culprit.ts';
import { portKey, type Survey } from './drift.ts';
import { type Interference, interferenceWith, isRefusal } from './interference.ts';
import { WALKED_ONE_BY_ONE } from './likeness.ts';
import { cleanupSteps } from './second-set.ts';
import { type Sieve, sieveOf } from './sieve.ts';
import type { Site } from './site.ts';

function acceptStep({ location }: WalkStep, match: string[], nftMatch: string[], why: string): Step {
  const args =
    location.store === 'nftables'
      ? ['nft', 'insert', 'rule', ...location.table.split(' '), location.name, ...nftMatch, 'accept']
      : [...iptablesCommand(location), '-I', location.name, ...match, '-j', 'ACCEPT'];
  return { why: `${why}; then make that permanent in the firewall`, changes: true, run: 'node', args };
}

function acceptPortStep(culprit: WalkStep, { protocol, port }: Door, why: string): Step {
  const name = protocol.toLowerCase();
  return acceptStep(culprit, ['-p', name, '--dport', `${port}`], [name, 'dport', `${port}`], why);
}

function fixSteps({ code, culprit, outcome }: Interference, door: Door): Step[] {
  if (code === 'rules-two-sets') return cleanupSteps(culprit.location);
  if (code === 'rules-may-drop' || code === 'policy') return [];
  // A firewall's last word, be it a policy or a rule that matches everything, is there on purpose.
  const isDefault =
    culprit.number === undefined || /^(?:-j |counter packets \d+ bytes \d+ )?(?:drop|reject)\b/i.test(culprit.text);
  if (code !== 'rules-dropped' || !isDefault) return removalSteps(culprit);
  if (!stepsOf(outcome.trail).some(({ does, location }) => does === 'dnat' && location.store !== 'ipvs')) {
    return [acceptPortStep(culprit, door, 'Let this port through')];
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

function observationOf(interference: Interference, door: Door, { port }: Route): Observation {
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
    summary: `${traffic(client, door)} ${words}`,
    evidence: [
      ...(severity === 'info' && doubt && doubt.text !== culprit.text ? [quoteStep(doubt)] : []),
      quoteStep(culprit),
    ],
    next: [traceStep(door, client), ...fixSteps(interference, door)],
  };
}

function interferencesAt(site: Site, door: Door, route: Route): Interference[] {
  const found = new Map<string, Interference>();
  for (const client of clientsOf(site, door, route)) {
    for (const one of interferenceWith(site, door, client, route)) {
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
function classesOf(site: Site, sieve: Sieve, door: Door, route: Route): string[] {
  const { host } = site.whole;
  const { family, protocol } = route.port;
  const policy = `${route.internalLocal} ${route.externalLocal} ${route.sourceRanges} ${route.hasEndpoints}`;
  const front = `${family} ${protocol} ${door.kind} ${policy} ${host.isLocal(door.ip)} ${sieve.classOf(door)}`;
  const backends = new Set<string>();
  for (const backend of [...(route.clusterBackends ?? []), ...(route.localBackends ?? [])]) {
    const link = host.linkTo(backend.ip);
    backends.add(`${sieve.classOf(backend)} ${'names' in link ? link.names : link.role}`);
  }
  return [`${front} ${route.localBackends?.length === 0}`, ...[...backends].map((backend) => `${front} ${backend}`)];
}

function healthCheckObservations(site: Site, route: Route): Observation[] {
  const { outside, nodeAddresses } = neighbourhoodOf(site, route.port.family);
  const [ip] = nodeAddresses;
  if (route.healthCheckNodePort === undefined || ip === undefined) return [];
  const door: Door = { kind: 'node-port', ip, port: route.healthCheckNodePort, protocol: 'TCP' };
  const outcomes = walk(site.whole, outside.sender, door);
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
      services: [route.port.service],
      summary: certain
        ? `Health check node port ${door.port} is blocked in ${where}, so the load balancer takes this node for unhealthy`
        : `Health check node port ${door.port} may be blocked in ${where}`,
      evidence: [quoteStep(culprit)],
      next: [traceStep(door, outside), ...(certain ? [acceptPortStep(culprit, door, 'Open the port')] : [])],
    },
  ];
}

/** Walks a frontend unless others' rules cannot tell it from those walked before. */
function sievedWalker(site: Site, sieve: Sieve): (door: Door, route: Route) => Interference[] {
  /** By class, for those in which a walk found notes at most. */
  const quiet = new Map<string, Interference[]>();
  /** By all the classes of a frontend, since an alarm may be due to any one. */
  const alarms = new Map<string, Interference[]>();
  let alarmCount = 0;
  return (door, route) => {
    const classes = classesOf(site, sieve, door, route);
    if (classes.every((key) => quiet.has(key))) return classes.flatMap((key) => quiet.get(key) ?? []);
    const known = alarmCount > WALKED_ONE_BY_ONE && alarms.get(classes.join());
    if (known) return known;
    const found = interferencesAt(site, door, route);
    if (found.every(({ severity }) => severity === 'info')) {
      for (const key of classes) quiet.set(key, found.length === 0 ? [] : (quiet.get(key) ?? found));
    } else {
      alarmCount++;
      alarms.set(
        classes.join(),
        found.map((one) => ({ ...one, words: `fares like that to ${describeDoor(door)}, which ${one.words}` })),
      );
    }
    return found;
  };
}

function undecidedGap({ client, words, doubt, culprit }: Interference, door: Door): Gap {
  return { reasonCode: 'undecided-rule', reason: `${traffic(client, door)} ${words}: ${quoteStep(doubt ?? culprit)}` };
}

export function checkForeignRules(site: Site, scope: ServiceScope, { differing }: Survey): CheckResult {
  const { expectation, context, whole } = site;
  const sieve = sieveOf(whole, whole.ownsIpvs ? [] : context.state.rules.virtualServers);
  const result: CheckResult = { observations: [] };
  if (sieve.empty) return result;
  const sieved = sievedWalker(site, sieve);
  const routes = expectation.routes.filter(({ port }) => scope.includes(port.service, port));
  for (const route of routes.sort((left, right) => compareText(left.port.service, right.port.service))) {
    const isTarget = scope.isTarget(route.port.service);
    // A port whose own rules differ may have other backends than the sieve goes by.
    const apart = isTarget || (differing.size <= WALKED_ONE_BY_ONE && differing.has(portKey(route.port)));
    const told = new Set<string>();
    for (const door of doorsOf(site, route, false)) {
      for (const one of apart ? interferencesAt(site, door, route) : sieved(door, route)) {
        const key = `${one.code} ${one.severity} ${one.severity === 'info' ? '' : one.culprit.location.name}`;
        if (told.has(key) || (one.code === 'policy' && !isTarget)) continue;
        told.add(key);
        if (one.code === 'undecided') result.gap ??= undecidedGap(one, door);
        else result.observations.push(observationOf(one, door, route));
      }
    }
    result.observations.push(...healthCheckObservations(site, route));
  }
  return result;
}
