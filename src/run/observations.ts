// When two readings show the same fault.
import { areaOf } from '../analysis/catalogue/index.ts';
import type { Hop } from '../analysis/path/types.ts';
import type { Area, Observation } from '../analysis/types.ts';
import { confirm } from './confirm.ts';
import { REQUIRED_AREAS } from './coverage.ts';
import type { AreaOutcome, CheckPass } from './passes.ts';

export interface ConfirmedObservation extends Observation {
  nodes: string[];
  confirmed: boolean;
  path?: Hop[] | undefined;
}

export interface StageResult {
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

/** A note does not bear out an error or a warning. */
function sharedWith(others: Observation[]): (observation: Observation) => Observation | undefined {
  const noted = subjectsOf(others);
  const alarmed = subjectsOf(others.filter(({ severity }) => severity !== 'info'));
  return (observation) => {
    const known = observation.severity === 'info' ? noted : alarmed;
    if (observation.services.length === 0)
      return known.has(subjectOf(observation, undefined)) ? observation : undefined;
    const services = observation.services.filter((service) => known.has(subjectOf(observation, service)));
    if (services.length === observation.services.length) return observation;
    return services.length > 0 ? { ...observation, services } : undefined;
  };
}

/** Optional areas may lack logs or metrics in any reading, so there only a new gap counts. */
function isBlind(later: CheckPass, earlier: CheckPass, { code }: Observation): boolean {
  const area = areaOf(code);
  const [was, now] = [earlier, later].map(({ areas }) => areas.get(area)?.gap?.reasonCode);
  if (now === undefined) return false;
  return was === undefined || later.unreached === true || (REQUIRED_AREAS.includes(area) && was !== now);
}

export async function confirmObservations(
  first: CheckPass,
  lookAgain: (atLeastMs: number) => Promise<CheckPass | undefined>,
  matters: (observation: Observation) => boolean,
): Promise<StageResult> {
  // In a later reading, a check that says `settled` has compared the readings itself.
  const fromFirst = new Set(first.observations);
  const isSettled = (observation: Observation): boolean => observation.settled === true && !fromFirst.has(observation);
  const { last, items } = await confirm<CheckPass, Observation>(first, lookAgain, {
    itemsOf: ({ observations }) => observations,
    matters: (observation) => matters(observation) && !isSettled(observation),
    sharedWith,
    isBlind,
  });
  return {
    observations: items.map(({ item, confirmed }) => ({
      nodes: [],
      ...item,
      confirmed: confirmed || (isSettled(item) && !last.early),
    })),
    areas: last.areas,
  };
}
