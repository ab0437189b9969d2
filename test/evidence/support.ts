import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { onTestFinished } from 'vitest';
import { loadEvidence } from '../../src/evidence/files/index.ts';
import { parseReading } from '../../src/evidence/reading.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { fixture } from '../support/cli.ts';

export const form = (path) => readFileSync(fixture(`forms/${path}.txt`), 'utf8');
export const sample = (path) => readFileSync(fixture(`samples/${path}`), 'utf8');

/** A node's state from files that someone saved, by name. */
export function stateOf(files) {
  const outputs = Object.entries(files).map(([name, text]) => ({ name, text }));
  return parseReading({ node: 'node-1', outputs, gaps: {}, notes: [] });
}

export function filesIn(folder) {
  const paths = readdirSync(folder, { recursive: true }).filter((path) => statSync(join(folder, path)).isFile());
  return Object.fromEntries(paths.sort().map((path) => [path, readFileSync(join(folder, path), 'utf8')]));
}

/** A folder that goes when the test ends. */
export function folderWith(files = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'evidence-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

export async function reportOf(paths, loadOptions = {}, runOptions = {}) {
  const source = await loadEvidence(paths, loadOptions);
  try {
    return await diagnose(source, runOptions);
  } finally {
    await source.close();
  }
}

/** What must not depend on the form of the evidence. */
export function verdictOf({ status, findings, scope }) {
  const lines = findings.map(({ severity, code, services, nodes }) => `${severity} ${code} ${services} ${nodes}`);
  return { status, nodes: scope.nodes, findings: lines.sort() };
}
