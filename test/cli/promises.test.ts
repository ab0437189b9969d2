// Whatever a script could rely on in a release is still there. The saved lists are only ever added to.
import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { fixture } from '../support/cli.ts';
import { findingIds, SURFACES } from '../support/surface.ts';

const saved = (name) => JSON.parse(readFileSync(fixture(`promises/${name}.json`), 'utf8'));

it.each(Object.keys(SURFACES))('keeps the released %s', (name) => {
  const now = new Set(SURFACES[name]());
  const released = saved(name);
  expect(released.length).toBeGreaterThan(0);
  expect(released.filter((fact) => !now.has(fact))).toEqual([]);
});

it.each(saved('findings'))('keeps the exit code and finding ids of $args', async ({ args, exitCode, findings }) => {
  expect(await findingIds(...args)).toEqual({ exitCode, findings: expect.arrayContaining(findings) });
});
