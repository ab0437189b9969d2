import { readdirSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { sourceFromFiles } from '../../src/snapshot/load/index.ts';
import { fixture } from '../support/cli.ts';
import { checkRules } from './evidence.ts';
import { filesOf } from './samples.ts';

/** Their `nodePortAddresses` takes in a cluster IP. Whether IPVS mode answers on it really depends on the release. */
const NODE_PORTS_ON_CLUSTER_IP = ['ipvs-1.24.3', 'ipvs-1.29.4', 'ipvs-1.30.3'];
const RECORDINGS = readdirSync(fixture('recordings')).filter(
  (name) => /-1\./.test(name) && !NODE_PORTS_ON_CLUSTER_IP.includes(name),
);
/** One release of each shape of rules, and one that does not exist. */
const WRONG = { iptables: [22, 27, 45], ipvs: [22, 27, 45], nftables: [31, 34, 45] };
/** Releases really differ on the `ipMode` of the first, and on which feature gates can turn off the second's hints. */
const RELEASE_BOUND = /shop\/(remote|zonal)/;

describe.each(RECORDINGS)('a wrong --proxy-version on %s', (name) => {
  const [node] = readdirSync(fixture(`recordings/${name}/nodes`));
  const files = filesOf(fixture(`recordings/${name}`), node);
  const versions = WRONG[name.split('-')[0]].map((minor) => `1.${minor}.0`);
  const check = async (given, version) => {
    const { findings, coverage } = await checkRules(sourceFromFiles(given), { overrides: { version } });
    const errors = findings.filter(({ severity }) => severity !== 'info');
    const found = errors.flatMap(({ code, services }) =>
      (services.length > 0 ? services : ['']).map((service) => `${code} ${service}`),
    );
    return { version, coverage, found: found.filter((text) => !RELEASE_BOUND.test(text)) };
  };

  it('raises no alarm where behaviour is the same', async () => {
    const results = [];
    for (const version of versions) results.push(await check(files, version));
    expect(results.filter(({ coverage, found }) => coverage !== 'checked' || found.length > 0)).toEqual([]);
  });

  it('still finds a backend that is gone', async () => {
    const moved = {
      ...files,
      'cluster/objects.json': files['cluster/objects.json'].replace('10.244.3.11', '10.244.3.19'),
    };
    for (const version of [versions[0], versions.at(-1)]) {
      expect((await check(moved, version)).found).toEqual(['rules-wrong-backend shop/cart']);
    }
  });
});
