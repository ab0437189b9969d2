import { cpSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { describe, expect, it, onTestFinished } from 'vitest';
import { fixture, PROGRAM, runJson, runProgram } from '../support/cli.ts';

const HEALTHY = fixture('samples/healthy');
const FROZEN = fixture('samples/frozen');
const NODES = ['node-1', 'node-2', 'node-3'];

function healthyWithout(path) {
  const folder = mkdtempSync(join(tmpdir(), 'proxy-doctor-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  cpSync(HEALTHY, folder, { recursive: true });
  rmSync(join(folder, path), { recursive: true });
  return folder;
}

describe('the samples', () => {
  it('healthy has no finding, and every required check ran on every node', async () => {
    const { exitCode, report } = await runJson(['diagnose', '--from', HEALTHY]);
    expect([exitCode, report.status, report.findings]).toEqual([0, 'healthy', []]);
    expect(report.coverage.filter(({ required }) => required)).toMatchObject([
      { check: 'rules', state: 'checked', nodes: NODES },
      { check: 'conntrack', state: 'checked', nodes: NODES },
      { check: 'endpoints', state: 'checked' },
    ]);
    expect(report.proxies.map(({ mode, version }) => `${mode} ${version}`)).toEqual([
      'iptables 1.34.3',
      'nftables 1.34.3',
      'ipvs 1.34.3',
    ]);
  });

  it('frozen has wrong rules, stale flows and no usable endpoint', async () => {
    const { exitCode, report } = await runJson(['diagnose', '--from', FROZEN]);
    const errorsIn = (area) =>
      new Set(
        report.findings
          .filter(({ code, severity }) => code.startsWith(area) && severity === 'error')
          .flatMap(({ services, nodes }) =>
            services.flatMap((service) => (nodes.length ? nodes.map((node) => `${service} ${node}`) : service)),
          ),
      );
    expect(exitCode).toBe(1);
    expect(errorsIn('rules-')).toEqual(new Set(NODES.flatMap((node) => [`shop/cart ${node}`, `shop/dns ${node}`])));
    expect(errorsIn('conntrack-')).toEqual(new Set(NODES.map((node) => `shop/dns ${node}`)));
    expect(errorsIn('endpoints-')).toEqual(new Set(['shop/cart']));
  });
});

describe('exit codes', () => {
  it.each([
    [['shop/web'], 0],
    [['shop/dns'], 1],
    [['--fail-on', 'never'], 0],
    [['--only', 'host'], 0],
    [['--skip', 'rules,conntrack', '--skip', 'endpoints-'], 0],
    [['--only', 'conntrack-stale-udp'], 1],
  ])('frozen with %j gives %i', async (args, code) => {
    const { exitCode, stdout } = await runProgram(['diagnose', '--from', FROZEN, '--quiet', ...args]);
    expect([exitCode, stdout]).toEqual([code, '']);
  });

  it('are 3 when something required was not read, unless that is allowed', async () => {
    const from = ['diagnose', '--from', healthyWithout('nodes/node-2/conntrack.txt')];
    const { exitCode, report } = await runJson(from);
    expect([exitCode, report.status]).toEqual([3, 'incomplete']);
    expect(report.coverage).toContainEqual(
      expect.objectContaining({ check: 'conntrack', nodes: ['node-2'], state: 'not-checked' }),
    );
    expect((await runProgram([...from, '--allow-incomplete'])).exitCode).toBe(0);
  });

  it('are 3 with objects alone, which is enough for endpoints', async () => {
    const from = ['--from', healthyWithout('nodes')];
    expect((await runProgram(['diagnose', ...from])).exitCode).toBe(3);
    expect((await runProgram(['endpoints', ...from])).exitCode).toBe(0);
  });

  it('survive a reader that stops early', async () => {
    const script = 'set -o pipefail; "$0" diagnose --from "$1" -o json | true';
    const { exitCode, stderr } = await execa('bash', ['-c', script, PROGRAM, FROZEN], { reject: false });
    expect([exitCode, stderr]).toEqual([1, '']);
  });
});

describe('an error', () => {
  it.each([
    [['diagnose', '--from', HEALTHY, 'shop/wbe'], 'unknown-service', /shop\/web/],
    [['diagnose', '--from', HEALTHY, '--node', 'node-9'], 'unknown-node', /node-1/],
    [['diagnose', '--from', HEALTHY, '--only', 'rulez'], 'usage', /rules/],
    [['diagnose', '--from', HEALTHY, '--settle', 'soon'], 'usage', /duration/],
    [['diagnose', '--from', HEALTHY, '--node', ''], 'usage', /empty/],
    [['diagnose', '--from', '/no/such/folder'], 'bad-input', /no\/such\/folder/],
    [['diagnose', '--tokn=secret-value'], 'usage', /--tokn/],
    [['diagnos'], 'usage', /diagnose/],
  ])('%j is %s', async (args, code, text) => {
    const { exitCode, report, stderr } = await runJson(args);
    expect([exitCode, report.status, report.error.code]).toEqual([2, 'error', code]);
    expect(stderr).toMatch(text);
    expect(stderr).not.toMatch(/\n\s+at |secret-value/);
  });
});

it("takes flags as kubectl does, and puts the run's context but no token in next commands", async () => {
  const { report } = await runJson([
    '--context',
    'prod',
    '-n=shop',
    'conntrack',
    '--token',
    'secret-value',
    '--insecure-skip-tls-verify=false',
    `--from=${FROZEN}`,
    'dns',
  ]);
  expect(JSON.stringify(report)).not.toContain('secret-value');
  expect(report.findings.flatMap(({ next }) => next).map(({ command }) => command)).toContain(
    'kubectl proxy-doctor conntrack shop/dns --context prod --node node-1 --node node-2 --delete',
  );
});
