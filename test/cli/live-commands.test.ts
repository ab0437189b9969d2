import { describe, expect, it } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { fixture, runJson, runProgram } from '../support/cli.ts';

describe('conntrack --delete', () => {
  it.each([
    [['shop/dns', '--delete', '--from', fixture('samples/frozen')], /cannot work on --from/],
    [['shop/dns', '--delete', '--demo'], /cannot work on --from or --demo/],
    [['--delete', '--yes'], /needs a TARGET or --node/],
    [['-n', 'shop', '--delete'], /needs a TARGET or --node/],
    [['shop/dns', '--yes'], /go with --delete/],
    [['shop/dns', '--delete', '--quiet'], /needs --yes/],
  ])('refuses %j', async (args, message) => {
    const { exitCode, report } = await runJson(['conntrack', ...args]);
    expect({ exitCode, error: report.error }).toMatchObject({
      exitCode: 2,
      error: { code: 'usage', message: expect.stringMatching(message) },
    });
  });
});

describe('rbac', () => {
  const objects = async (...args) =>
    parseAllDocuments((await runProgram(['rbac', ...args])).stdout).map((document) => document.toJS());

  it('grants nothing but reading in tier api', async () => {
    const [role, ...others] = await objects('--tier', 'api');
    expect(others).toEqual([]);
    expect(new Set(role.rules.flatMap(({ verbs }) => verbs))).toEqual(new Set(['list', 'watch']));
  });

  it('keeps the stronger tiers to their namespaces, and warns of what they amount to', async () => {
    const roles = await objects('--debug-namespace', 'tools');
    expect(roles.map(({ kind, metadata }) => [kind, metadata.namespace])).toEqual([
      ['ClusterRole', undefined],
      ['Role', 'kube-system'],
      ['Role', 'tools'],
    ]);
    expect((await runProgram(['rbac'])).stdout).toMatch(/^# .*may also create a privileged one/m);
  });

  it('keeps an odd name as text', async () => {
    const name = 'https://issuer.invalid/#a: b\n---';
    const [, binding] = await objects('--tier', 'api', '--user', name);
    expect(binding.subjects).toMatchObject([{ kind: 'User', name }]);
  });
});

it.each([
  [['--tokn=made-up', 'diagnose']],
  [['--context', 'prod', '--tokn', 'made-up', 'diagnose']],
  [['diagnose', '--tokn=made-up']],
])('does not echo the value of the mistyped flag in %j', async (args) => {
  const { exitCode, stderr } = await runProgram(args);
  expect({ exitCode, stderr }).toEqual({ exitCode: 2, stderr: expect.stringContaining("unknown option '--tokn'") });
  expect(stderr).not.toContain('made-up');
});
