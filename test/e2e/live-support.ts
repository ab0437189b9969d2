import { expect } from 'vitest';

export const debugPods = (lab) =>
  lab.api.list('/api/v1/pods?labelSelector=app.kubernetes.io/managed-by=kubectl-proxy-doctor');

/** The coverage entry of one check on one node. */
export const coverageOn = (report, check, node = 'node-1') =>
  report.coverage.find((entry) => entry.check === check && entry.nodes.includes(node));

export function expectHealthy({ exitCode, report }, nodes = ['node-1']) {
  expect(
    { exitCode, errors: report.findings?.filter(({ severity }) => severity !== 'info') },
    JSON.stringify(report),
  ).toEqual({ exitCode: 0, errors: [] });
  for (const node of nodes) {
    for (const check of ['rules', 'conntrack'])
      expect(coverageOn(report, check, node)).toMatchObject({ state: 'checked' });
  }
}

/** Exit 3, with the cause and the way out. */
export function expectUnread({ exitCode, report }, reasonCode, reason, { check = 'rules', node = 'node-1' } = {}) {
  expect({ exitCode, status: report.status }, JSON.stringify(report)).toEqual({ exitCode: 3, status: 'incomplete' });
  expect(coverageOn(report, check, node)).toMatchObject({
    state: 'not-checked',
    reasonCode,
    reason: expect.stringMatching(reason),
  });
}

/** Exit 2, with one message and no stack trace. */
export function expectError({ exitCode, report, stderr }, code, message) {
  expect({ exitCode, code: report.error?.code }, stderr).toEqual({ exitCode: 2, code });
  expect(stderr).toMatch(message);
  expect(stderr.match(/^error: /gm)).toHaveLength(1);
  expect(stderr).not.toMatch(/^\s+at /m);
}
