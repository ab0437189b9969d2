import { readdirSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { sourceFromFiles } from '../../../src/evidence/files/index.ts';
import { edited, filesOf, withObjects, without } from '../../dataplane/recordings.ts';
import { fixture } from '../../support/cli.ts';
import { checkRules } from './evidence.ts';

const RECORDINGS = readdirSync(fixture('recordings')).filter((name) => /-1\./.test(name));
/** One release of each shape of rules, and one that does not exist. */
const WRONG = { iptables: [22, 25, 27, 33, 45], ipvs: [22, 25, 27, 33, 45], nftables: [29, 31, 34, 45] };

/** Their rules have one shape, and they really differ: in node ports on loopback, and in `ipMode`. */
const TOLD_APART_BY_EFFECT = { 'iptables-1.26.0': 25, 'iptables-1.27.1': 33, 'iptables-1.28.3': 33 };

async function check(files, minor) {
  const version = `1.${minor}.0`;
  const { alarms, coverage } = await checkRules(sourceFromFiles(files), { overrides: { version } });
  return { version, coverage, alarms };
}

describe.each(RECORDINGS)('a wrong --proxy-version on %s', (name) => {
  // The metrics would give the true release away.
  const files = without(filesOf(name), /metrics/);
  const minors = WRONG[name.split('-')[0]].filter((minor) => minor !== TOLD_APART_BY_EFFECT[name]);

  it('raises no alarm', async () => {
    const results = [];
    for (const minor of minors) results.push(await check(files, minor));
    expect(results.filter(({ coverage, alarms }) => coverage !== 'checked' || alarms.length > 0)).toEqual([]);
  });

  it('still finds a backend that is gone', async () => {
    const moved = edited(files, /objects/, (text) => text.replace('10.244.3.11', '10.244.3.19'));
    for (const minor of [minors[0], minors.at(-1)]) {
      expect((await check(moved, minor)).alarms).toEqual(['error rules-wrong-backend shop/cart']);
    }
  });
});

it('lets another release explain traffic to a backend that is ready but not serving', async () => {
  const files = withObjects(without(filesOf('iptables-1.24.3'), /metrics/), (items) => {
    const { endpoints } = items.find(({ metadata }) => metadata.name === 'zonal-ipv4');
    for (const { conditions } of endpoints) conditions.serving = false;
    return items;
  });
  expect(await check(files, 45)).toMatchObject({ alarms: [], coverage: 'checked' });
});

// Their rules have one shape. But 1.24 fills a Local server that has no local backend with the cluster's, and uses
// terminating backends for a cluster IP too.
describe.each([
  ['ipvs-1.23.6', 24, 'error rules-missing shop/leaving,shop/remote,shop/web'],
  ['ipvs-1.24.3', 23, 'error rules-not-refused shop/web'],
])('%s taken for 1.%i', (name, minor, alarm) => {
  it('is reported for the Services on which the two really differ', async () => {
    expect((await check(without(filesOf(name), /metrics/), minor)).alarms).toEqual([alarm]);
  });

  it('raises no alarm when its metrics name the true release', async () => {
    expect(await check(filesOf(name), minor)).toMatchObject({ alarms: [], coverage: 'checked' });
  });
});
