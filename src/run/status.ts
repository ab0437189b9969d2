import { SEVERITIES, type Severity } from '../analysis/types.ts';
import type { FailOn, Report } from './contract/report.ts';

export function reaches(severity: Severity, failOn: FailOn): boolean {
  return failOn !== 'never' && SEVERITIES.indexOf(severity) <= SEVERITIES.indexOf(failOn);
}

export function statusOf(
  { findings, coverage }: Pick<Report, 'findings' | 'coverage'>,
  failOn: FailOn = 'error',
): Report['status'] {
  if (findings.some(({ severity, accepted }) => !accepted && reaches(severity, failOn))) return 'problems';
  return coverage.some(({ required, state }) => required && state === 'not-checked') ? 'incomplete' : 'healthy';
}
