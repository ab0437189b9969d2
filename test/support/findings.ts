import { expect } from 'vitest';

/** The errors whose code starts with `prefix`. */
export const errorsOf = (report, prefix = '') =>
  report.findings.filter(({ code, severity }) => severity === 'error' && code.startsWith(prefix));

/** Every Service and node that these findings name. */
export function blamed(findings) {
  const all = (field) => [...new Set(findings.flatMap((finding) => finding[field]))].sort();
  return { services: all('services'), nodes: all('nodes') };
}

/** No error or warning, and nothing required left unread. */
export function expectHealthy({ exitCode, report }) {
  expect(report.error).toBeUndefined();
  expect(report.findings.filter(({ severity }) => severity !== 'info')).toEqual([]);
  expect(report.coverage.filter(({ required, state }) => required && state !== 'checked')).toEqual([]);
  expect({ exitCode, status: report.status }).toEqual({ exitCode: 0, status: 'healthy' });
}
