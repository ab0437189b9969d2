import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, it, onTestFinished } from 'vitest';
import { DoctorError, diagnoseEvidence, generateRules } from '../../src/index.ts';
import { fixture, ROOT, runJson } from '../support/cli.ts';

const FROZEN = fixture('samples/frozen');

it('gives what the commands print', async () => {
  const withoutCommands = ({ findings, ...report }) => ({
    ...report,
    findings: findings.map(({ next, ...rest }) => rest),
  });
  const printed = await runJson(['diagnose', '--from', FROZEN, 'shop/dns']);
  const report = await diagnoseEvidence({ paths: [FROZEN] }, { targets: ['shop/dns'] });
  expect(withoutCommands(report)).toEqual(withoutCommands(printed.report));
  const rules = await runJson(['rules', '--from', FROZEN, '--node', 'node-3']);
  expect(await generateRules({ paths: [FROZEN] }, { node: 'node-3' })).toEqual(rules.report);
});

it('rejects bad input with a DoctorError', async () => {
  await expect(diagnoseEvidence({ paths: [FROZEN] }, { targets: ['nope'] })).rejects.toBeInstanceOf(DoctorError);
});

it("compiles and runs the docs' example in another project", async () => {
  const project = mkdtempSync(join(tmpdir(), 'proxy-doctor-'));
  onTestFinished(() => rmSync(project, { recursive: true }));
  const inProject = execa({ cwd: project });
  await execa('npm', ['run', 'build:types'], { cwd: ROOT });
  mkdirSync(`${project}/node_modules`);
  symlinkSync(ROOT, `${project}/node_modules/kubectl-proxy-doctor`);
  await inProject`tar -czf incident.tar.gz -C ${FROZEN} .`;
  const [, example] = /```ts\n(.*?)```/s.exec(readFileSync(`${ROOT}docs/library.md`, 'utf8'));
  const misuse = '// @ts-expect-error\nconst misuse = () => generateRules({ objects }, { node: 1 });\n';
  writeFileSync(`${project}/example.mts`, example + misuse);
  await inProject`${ROOT}node_modules/.bin/tsc --strict --module nodenext --target es2023 example.mts`;
  const { stdout } = await inProject`node example.mjs`;
  expect(stdout).toContain('conntrack-stale-udp node-1,node-2');
  expect(stdout).toContain('dnat to 10.244.1.5:8080');
});
