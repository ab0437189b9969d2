// A rollout makes every cluster look broken for a moment, so what a check sees counts only if it lasts.
import { areaOf } from '../analysis/catalogue/index.ts';
import type { Hop } from '../analysis/path/types.ts';
import type { Area, Observation } from '../analysis/types.ts';
import { REQUIRED_AREAS } from './coverage.ts';
import type { AreaOutcome, CheckPass } from './passes.ts';

/** The first look may predate the watch, and something new may turn up in the second. */
const MAX_LOOKS = 3;

export interface ConfirmedObservation extends Observation {
  nodes: string[];
  confirmed: boolean;
  path?: Hop[] | undefined;
}

export interface ConfirmationResult {
  observations: ConfirmedObservation[];
  areas: Map<Area, AreaOutcome>;
}

/** Under a frozen kube-proxy a rollout changes how a Service's rules are wrong, so any wrong rule confirms another. */
function subjectOf({ code, cause }: Observation, service: string | undefined): string {
  if (service === undefined) return `${code} ${cause}`;
  return `${areaOf(code) === 'rules' ? 'rules' : code} ${service}`;
}

function subjectsOf(observations: Observation[]): Set<string> {
  const subjects = new Set<string>();
  for (const observation of observations) {
    if (observation.services.length === 0) subjects.add(subjectOf(observation, undefined));
    for (const service of observation.services) subjects.add(subjectOf(observation, service));
  }
  return subjects;
}

const sighted = (observation: Observation, confirmed: boolean): ConfirmedObservation => ({
  nodes: [],
  ...observation,
  confirmed,
});

/** Splits the later look into what the earlier one bears out, and what it does not. */
function compareLooks(earlier: CheckPass, later: CheckPass): { lasting: ConfirmedObservation[]; fresh: Observation[] } {
  const noted = subjectsOf(earlier.observations);
  const alarmed = subjectsOf(earlier.observations.filter(({ severity }) => severity !== 'info'));
  const lasting: ConfirmedObservation[] = [];
  const fresh: Observation[] = [];
  for (const observation of later.observations) {
    const known = observation.severity === 'info' ? noted : alarmed;
    const repeats = (service?: string): boolean => observation.settled || known.has(subjectOf(observation, service));
    const services = observation.services.filter(repeats);
    if (services.length > 0 || (observation.services.length === 0 && repeats())) {
      lasting.push(sighted({ ...observation, services }, true));
    } else {
      fresh.push(observation);
    }
  }
  return { lasting, fresh };
}

/** Whether the later look was blinder in this area. Optional ones may lack logs or metrics in any look. */
function lostSight(earlier: CheckPass, later: CheckPass, area: Area): boolean {
  const [was, now] = [earlier, later].map(({ areas }) => areas.get(area)?.gap?.reasonCode);
  if (now === undefined) return false;
  return was === undefined || later.unreached === true || (REQUIRED_AREAS.includes(area) && was !== now);
}

function isAmong(subjects: Set<string>, observation: Observation): boolean {
  return [...subjectsOf([observation])].some((subject) => subjects.has(subject));
}

/**
 * Looks again for as long as something that `matters` is in doubt. What could be looked at only once is kept,
 * unconfirmed: being unable to look again is no sign of health.
 */
export async function confirm(
  first: CheckPass,
  lookAgain: (atLeastMs: number) => Promise<CheckPass | undefined>,
  matters: (observation: Observation) => boolean,
): Promise<ConfirmationResult> {
  let look = first;
  let lasting: ConfirmedObservation[] = [];
  let fresh = first.observations;
  let stranded: ConfirmedObservation[] = [];
  const inDoubt = (): boolean =>
    fresh.some(matters) || look.readAgainAfterMs > 0 || (look === first && look.wantsAnother);
  for (let looks = 1; inDoubt(); looks++) {
    if (looks === MAX_LOOKS) {
      fresh = fresh.filter((observation) => !matters(observation));
      break;
    }
    const next = await lookAgain(look.readAgainAfterMs);
    if (!next) break;
    const before = look;
    const alarms = subjectsOf(next.observations.filter(({ severity }) => severity !== 'info'));
    const all = subjectsOf(next.observations);
    const repeated = (seen: Observation): boolean => isAmong(seen.severity === 'info' ? all : alarms, seen);
    const lost = (seen: Observation): boolean => lostSight(before, next, areaOf(seen.code)) && !repeated(seen);
    // A look that can see again decides about what the one before could not.
    const stillLost = (seen: Observation): boolean =>
      Boolean(next.areas.get(areaOf(seen.code))?.gap) && !repeated(seen);
    const known = { ...before, observations: [...before.observations, ...stranded] };
    stranded = [
      ...stranded.filter(stillLost),
      ...lasting.filter(lost),
      ...fresh.filter(lost).map((observation) => sighted(observation, false)),
    ];
    look = next;
    ({ lasting, fresh } = compareLooks(known, look));
  }
  return {
    observations: [...stranded, ...lasting, ...fresh.map((observation) => sighted(observation, false))],
    areas: look.areas,
  };
}
