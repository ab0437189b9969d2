import type { Check, ClusterContext } from '../../types.ts';
import { apiCallersCheck } from './api-callers.ts';
import { duplicatesCheck } from './duplicates.ts';
import { hintsCheck } from './hints.ts';
import { readinessCheck } from './readiness.ts';
import { slicesCheck } from './slices.ts';
import { stuckReadyCheck } from './stuck.ts';

export const ENDPOINTS_CHECKS: Check<ClusterContext>[] = [
  readinessCheck,
  slicesCheck,
  stuckReadyCheck,
  duplicatesCheck,
  hintsCheck,
  apiCallersCheck,
];
