import { readFile } from 'node:fs/promises';
import { describe, expect, test } from 'vitest';
import { referencePage } from '../../scripts/reference.ts';
import { SUBCOMMANDS } from '../../src/cli/program.ts';
import { ROOT } from '../support/cli.ts';
import { argumentsOf, parseOnly, runInProcess } from '../support/command-line.ts';

describe.each(SUBCOMMANDS.map(({ define, examples }) => [define().name(), examples]))('%s', (name, examples) => {
  test('has examples in its help, and they parse', async () => {
    const { stdout, exitCode } = await runInProcess([name, '--help']);
    expect(exitCode).toBe(0);
    expect(examples.length).toBeGreaterThan(0);
    for (const [args] of examples) {
      expect(stdout).toContain(`kubectl proxy-doctor ${args}`);
      expect(parseOnly(argumentsOf(args))).toBe(name);
    }
  });

  test('is suggested when mistyped', async () => {
    const { stderr, exitCode } = await runInProcess([`${name}x`]);
    expect(exitCode).toBe(2);
    expect(stderr).toContain(`Did you mean ${name}?`);
  });
});

test('an example with a wrong flag or choice would not parse', () => {
  expect(() => parseOnly(['diagnose', '--nod', 'a'])).toThrow('unknown option');
  expect(() => parseOnly(['diagnose', '-o', 'xml'])).toThrow('Allowed choices');
});

test.each([
  [['diagnose', '--nod', 'node-1'], 'Did you mean --node?'],
  [['diagnose', '--namspace=shop'], 'Did you mean --namespace?'],
  [['ui', '--demos'], 'Did you mean --demo?'],
  [['diagnose', '-o', 'jsn'], 'json'],
  [['diagnose', '--watch', '--demo'], 'cannot be used with'],
  [['diagnose', '--watch', '-o', 'junit'], 'JSON lines'],
  [['diagnose', '--watch', '--interval', '0s'], 'from 100ms to 24h'],
  [['diagnose', '--interval', '5s'], '--watch'],
  [['ui', '--demo'], 'ui needs a terminal'],
])('%j is refused with %j', async (args, words) => {
  expect(await runInProcess(args)).toEqual({ exitCode: 2, stdout: '', stderr: expect.stringContaining(words) });
});

test('docs/reference.md is what `npm run docs` writes', async () => {
  expect(await readFile(`${ROOT}docs/reference.md`, 'utf8')).toBe(referencePage());
});
