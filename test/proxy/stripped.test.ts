import { readdirSync } from 'node:fs';
import { expect, it } from 'vitest';
import { diagnose } from '../../src/run/diagnose.ts';
import { sourceFromFiles } from '../../src/snapshot/load/index.ts';
import { changedLines, expectationFor, faults, filesOf, without } from '../generator/recordings.ts';
import { fixture } from '../support/cli.ts';

const RECORDINGS = readdirSync(fixture('recordings')).filter((name) => /-1\./.test(name));

async function examine(files) {
  const { status, findings } = await diagnose(sourceFromFiles(files), {});
  const alarms = findings.filter(({ severity }) => severity !== 'info');
  return {
    status,
    alarms: alarms.map(({ code, services }) => `${code} ${services}`),
    lines: changedLines(faults(await expectationFor(files))),
  };
}

it.each(RECORDINGS)('%s gets the same verdict without /configz, metrics or both', async (name) => {
  const files = filesOf(name);
  const told = await examine(files);
  // Node ports on no address are a fault. Without the settings it is reported as missing rules.
  const isFaulty = told.alarms.some((alarm) => alarm.startsWith('proxy-no-node-port-address'));
  expect(told).toMatchObject({ status: isFaulty ? 'problems' : 'healthy', lines: [] });
  expect(await examine(without(files, /metrics/))).toEqual(told);
  for (const missing of [/configz/, /configz|metrics/]) {
    expect(await examine(without(files, missing))).toMatchObject(isFaulty ? { status: 'problems' } : told);
  }
});

it('does not warn of an internal Local policy that a feature gate turns off', async () => {
  expect((await examine(filesOf('ipvs-1.23.6'))).alarms).toEqual(['service-no-local-endpoint shop/agent']);
  expect((await examine(filesOf('ipvs-1.22.4'))).alarms).toEqual([]);
});
