import { expect } from 'vitest';

/** The findings of kube-proxy's, the host's and conntrack pressure's checks. */
export const ownFindings = (report) =>
  report.findings.filter(({ code }) => /^(proxy-|host-|conntrack-(table|insert))/.test(code));

export const ownCodes = (report) => ownFindings(report).map(({ code }) => code);

/** Asserts that those checks found this and nothing else, and returns it. */
export function soleFinding(report, code, fields = {}) {
  expect(ownCodes(report)).toEqual([code]);
  const [finding] = ownFindings(report);
  expect(finding).toMatchObject(fields);
  expect(finding.evidence).not.toEqual([]);
  expect(finding.next).not.toEqual([]);
  return finding;
}

/** Asserts that there are wrong rules, and that this finding heads them all. */
export function expectToHeadRules(report, cause) {
  const effects = report.findings.filter(({ code, severity }) => code.startsWith('rules-') && severity === 'error');
  expect(effects).not.toEqual([]);
  for (const effect of effects) expect(effect.causedBy).toBe(cause.id);
}

export const fixOf = (finding) => finding.next.find(({ changes }) => changes);
