// Findings about kube-proxy's own rules.
import type { Difference } from '../../expect/types.ts';
import { formatSocket, parseSocket } from '../../net/socket.ts';
import { counted, memoize, sortedUnique } from '../../util.ts';
import { serverName } from '../../walk/ipvs.ts';
import { type Outcome, stepsOf } from '../../walk/types.ts';
import type { FindingCode } from '../catalogue/index.ts';
import type { ServiceScope } from '../scope.ts';
import { DIFF_STEP, restartSteps } from '../steps.ts';
import type { Observation, Step } from '../types.ts';
import { portRef, quoteDifferences, traceStep, traffic } from './advice.ts';
import type { Drift } from './drift.ts';
import { type EffectKind, isMild } from './effect.ts';
import type { Site } from './site.ts';

const CODES: Record<Exclude<EffectKind, 'undecided'>, FindingCode> = {
  'wrong-backend': 'rules-wrong-backend',
  'not-forwarded': 'rules-missing',
  refused: 'rules-refused',
  'not-refused': 'rules-not-refused',
  'missing-backend': 'rules-missing-backend',
  masquerade: 'rules-masquerade',
  affinity: 'rules-affinity',
  'affinity-time': 'rules-affinity',
  shares: 'rules-shares',
};

/** The shared differences in the chains that a packet crossed. */
function crossed(shared: Difference[], outcome: Outcome | undefined): Difference[] {
  if (shared.length === 0) return [];
  const locations = stepsOf(outcome?.trail).map(({ location }) => location);
  return shared.filter(({ name, family, table = '' }) =>
    locations.some(
      (location) => location.name === name && location.family === family && location.table.endsWith(table),
    ),
  );
}

/** The differences that keep a packet from entering kube-proxy's chains at all. */
function lostEntries({ expected, own }: Site, shared: Difference[], outcome: Outcome | undefined): Difference[] {
  if (shared.length === 0) return [];
  const locations = new Set(stepsOf(outcome?.trail).map(({ location }) => location));
  const entries = expected.bases.map(({ chain }) => chain).filter((chain) => locations.has(chain));
  const lost = crossed(shared, outcome).filter(
    ({ name, change }) => change === 'missing' && entries.some((entry) => entry.name === name),
  );
  const isUnhooked = entries.some(
    ({ family, table }) => !own.bases.some(({ chain }) => chain.family === family && chain.table === table),
  );
  return lost.length === 0 && isUnhooked ? shared : lost;
}

function zeroWeightStep(site: Site, { effect }: Drift): Step | undefined {
  const backend = effect.expected?.backend;
  const server = site.own.virtualServer(effect.door);
  const real = server?.realServers.find((candidate) => formatSocket(candidate) === backend);
  if (!server || real?.weight !== 0 || (effect.kind !== 'missing-backend' && effect.kind !== 'refused'))
    return undefined;
  const args = ['ipvsadm', '-e', ...serverName(server).split(' '), '-r', formatSocket(real), '-m', '-w', '1'];
  return { why: 'Give the backend its weight back', changes: true, run: 'node', args };
}

function driftObservation(site: Site, drift: Drift, shared: Difference[]): Observation {
  const { port, route, effect, differences } = drift;
  const { kind, client, door, expected, actual } = effect;
  const lost = lostEntries(site, shared, expected);
  const reweigh = zeroWeightStep(site, drift);
  let code = CODES[kind as keyof typeof CODES];
  let quoted = differences;
  let words = effect.words;
  if (!route) code = 'rules-left-over';
  else if (reweigh) {
    code = 'rules-ipvs-zero-weight';
    words = `never goes to ${expected?.backend}, which is ready but has weight 0`;
  } else if (lost.length > 0 && kind !== 'wrong-backend') {
    code = 'rules-flushed';
    quoted = lost;
  } else if (differences.length === 0) {
    code = 'rules-shared-chain';
    const near = [...new Set([...crossed(shared, actual), ...crossed(shared, expected)])];
    quoted = near.length > 0 ? near : shared.filter(({ family }) => family === port?.family);
  } else if (kind === 'refused' && differences.every(({ change }) => change === 'missing')) code = 'rules-missing';
  const focus = parseSocket((kind === 'wrong-backend' ? actual : expected)?.backend ?? '')?.ip;
  return {
    code,
    severity: isMild(effect) ? 'warning' : 'error',
    cause: code,
    services: port ? [port.service] : [],
    ports: port && [portRef(port)],
    summary: `${traffic(client, door)} ${words}`,
    evidence: [
      ...(kind === 'wrong-backend' && route ? [effect.should] : []),
      ...quoteDifferences(quoted, kind === 'not-forwarded' || !route ? door.ip : focus),
    ],
    next: [traceStep(door, client), ...(reweigh ? [reweigh] : restartSteps(site.context))],
  };
}

export function driftObservations(site: Site, drifts: Drift[], shared: Difference[]): Observation[] {
  const observed = memoize((drift: Drift) => driftObservation(site, drift, shared));
  return drifts.map((drift) => {
    const { like, port, route } = drift;
    if (!like || !port) return observed(drift);
    const summary = `The rules of ${route?.port.label} are wrong in the same way as those of ${like.route?.port.label}`;
    return { ...observed(like), services: [port.service], ports: [portRef(port)], summary, evidence: [] };
  });
}

function hasOtherScheduler({ expected, own }: Site, { tool, destinations }: Difference): boolean {
  const [{ ip, port, protocol } = { ip: undefined }] = destinations;
  if (tool !== 'ipvs' || ip === undefined) return false;
  const [wanted, found] = [expected, own].map((network) => network.virtualServer({ ip, port, protocol })?.scheduler);
  return wanted !== undefined && found !== undefined && wanted !== found;
}

/** Those in scope that explain no drift. */
function idleDifferences({ expectation }: Site, drifts: Drift[], scope: ServiceScope): Difference[] {
  const explained = new Set(drifts.flatMap(({ differences }) => differences));
  const affected = new Set(drifts.map(({ port }) => port?.service));
  return expectation.differences.filter((difference) => {
    const { owners, residue } = difference;
    if (residue || explained.has(difference) || owners.some(({ service }) => affected.has(service))) return false;
    // Beside a fault, a difference that belongs to no Service is most likely a part of it.
    if (owners.length === 0) return scope.everything && drifts.length === 0;
    return owners.some((port) => scope.includes(port.service, port));
  });
}

/** One note for all differences with no effect, and one for schedulers. */
export function idleObservations(site: Site, drifts: Drift[], scope: ServiceScope): Observation[] {
  const idle = idleDifferences(site, drifts, scope);
  const note = (code: FindingCode, differences: Difference[], summary: string, next: Step[]): Observation[] => {
    const owners = differences.flatMap(({ owners }) => owners).filter((port) => scope.includes(port.service, port));
    const services = sortedUnique(owners.map(({ service }) => service));
    const evidence = quoteDifferences(differences);
    return differences.length > 0 ? [{ code, severity: 'info', cause: code, services, summary, evidence, next }] : [];
  };
  const schedulers = idle.filter((difference) => hasOtherScheduler(site, difference));
  const rest = idle.filter((difference) => !hasOtherScheduler(site, difference));
  const { config, release } = site.context.profile;
  return [
    ...note(
      'rules-ipvs-scheduler',
      schedulers,
      `The scheduler is set to ${config.ipvsScheduler}, but that is not in effect on ${counted(schedulers.length, 'virtual server')}`,
      [DIFF_STEP, ...restartSteps(site.context)],
    ),
    ...note(
      'rules-differ',
      rest,
      `Some rules are not as kube-proxy 1.${release.minor} writes them, with no effect found on Service traffic`,
      [DIFF_STEP],
    ),
  ];
}
