import type { Area, Observation } from '../../analysis/types.ts';
import type { Run } from '../open.ts';

/** What every stage of a diagnosis is given. */
export interface Diagnosis extends Run {
  /** Those that `--only` and `--skip` leave. */
  areas: readonly Area[];
  /** Whether it is worth another reading. */
  matters(observation: Observation): boolean;
}

export function checksOf<Each extends { area: Area }>(checks: Each[], { options }: Run): Each[] {
  return checks.filter(({ area }) => options.areas?.includes(area) ?? true);
}
