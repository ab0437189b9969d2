import { writeFile } from 'node:fs/promises';
import { loadEvidence } from '../../../src/evidence/files/index.ts';
import { diagnose } from '../../../src/run/diagnose.ts';
import { openRun, readContext } from '../../../src/run/open.ts';

export async function saved(lab, n) {
  const dir = await lab.scratch();
  await lab.snapshot(dir, [n]);
  await writeFile(`${dir}/nodes/node-${n}/ipset-save.txt`, `${(await lab.on(n, 'ipset', ['save'])).stdout}\n`);
  return loadEvidence([dir]);
}

export async function contextFrom(source, node, options = {}) {
  return readContext(await openRun(source, options), node);
}

/** The rules check alone. */
export async function checkRules(source, options = {}) {
  const report = await diagnose(source, { areas: ['rules'], ...options });
  const alarms = report.findings.filter(({ severity }) => severity !== 'info');
  const brief = ({ severity, code, services }) => `${severity} ${code} ${services.join(',')}`.trim();
  return {
    findings: report.findings,
    all: report.findings.map(brief).sort(),
    alarms: alarms.map(brief).sort(),
    coverage: report.coverage
      .filter(({ check }) => check === 'rules')
      .map(({ state, reasonCode }) => reasonCode ?? state)
      .join(),
  };
}
