import { expect, it } from 'vitest';
import { SYMPTOM_NAMES } from '../../src/analysis/catalogue/symptoms.ts';
import { argumentsOf, parseOnly, runInProcess } from '../support/command-line.ts';
import { parseOutput } from '../support/schema.ts';

async function explained(...words) {
  const args = ['explain', ...words, '-o', 'json'];
  return parseOutput(args, (await runInProcess(args)).stdout);
}

it.each(SYMPTOM_NAMES)('explain %s lists causes, and commands that parse', async (name) => {
  const { exitCode, stdout } = await runInProcess(['explain', name]);
  expect({ exitCode, stdout }).toEqual({ exitCode: 0, stdout: expect.stringContaining('Likely causes') });
  const { symptom } = await explained(name);
  expect(symptom.name).toBe(name);
  for (const { args } of symptom.commands) expect(parseOnly(argumentsOf(args))).toBe(args.split(' ')[0]);
});

it.each([
  [['connection', 'refused'], 'connection refused'],
  [['ECONNREFUSED'], 'connection refused'],
  [['dial tcp 10.96.0.1:443: i/o timeout'], 'timeout'],
  [['lookup web on 10.96.0.10:53: i/o timeout'], 'dns'],
  [['TLS handshake timeout'], 'mtu'],
  [['connection reset by peer'], 'intermittent'],
])('takes %j for %s', async (words, name) => {
  expect((await explained(...words)).symptom.name).toBe(name);
});

it('takes a code for a code, and a mistyped one for a mistake, whatever words it has', async () => {
  expect(await explained('rules-refused')).toEqual({
    schemaVersion: 1,
    codes: [expect.objectContaining({ code: 'rules-refused' })],
  });
  expect((await runInProcess(['explain', 'rule-refused'])).stderr).toContain('Did you mean rules-refused');
});

it('gives the codes of the area with the symptom of the same name', async () => {
  const { codes } = await explained('dns');
  expect(new Set(codes.map(({ area }) => area))).toEqual(new Set(['dns']));
});
