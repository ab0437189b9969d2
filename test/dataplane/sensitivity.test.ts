import { expect, it } from 'vitest';
import { expectationOf } from '../../src/dataplane/kube-proxy/expect/index.ts';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { type Mutation, mutationsOf } from './mutations.ts';
import { blamed, filesOf } from './recordings.ts';

/** Whom the diff names, and whom the errors and warnings do. */
async function verdictOn({ files }: Mutation): Promise<string> {
  let differing: string[] = [];
  const onReading = (context): void => {
    differing = blamed(expectationOf(context));
  };
  const { findings } = await diagnose(sourceFromFiles(files), { areas: ['rules'], onReading });
  const alarmed = new Set(findings.flatMap(({ severity, services }) => (severity === 'info' ? [] : services)));
  return `diff ${differing}, alarm ${[...alarmed]}`;
}

it.each([
  ['iptables-1.34.3', 'iptables', 300],
  ['nftables-1.34.3', 'nftables', 250],
  ['ipvs-1.34.3', 'ipvs', 100],
  ['ipvs-1.34.3', 'ipset', 40],
])('blames each mutation of %s %s on its Service alone, and alarms if it matters', async (recording, tool, least) => {
  const mutations = mutationsOf(filesOf(recording), tool);
  const wrong: string[] = [];
  for (const mutation of mutations) {
    const { what, service, matters } = mutation;
    const verdict = await verdictOn(mutation);
    if (verdict !== `diff ${service}, alarm ${matters ? service : ''}`) wrong.push(`${what} => ${verdict}`);
  }
  expect(wrong).toEqual([]);
  expect(mutations.length).toBeGreaterThan(least);
});
