import { readdirSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { loadEvidence, sourceFromFiles } from '../../src/evidence/files/index.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { fixture } from '../support/cli.ts';
import { readFixture, replace, sampleFiles } from '../support/proxy-evidence.ts';

const RECORDINGS = readdirSync(fixture('recordings')).filter((name) => !name.endsWith('.md'));

const sample = (change) => sourceFromFiles(sampleFiles(change));

function bare(source) {
  const nextReading = async (node) => {
    const raw = await source.nextReading(node);
    return raw && { ...raw, outputs: raw.outputs.filter(({ name }) => !/configz|metrics/.test(name)) };
  };
  return { ...source, nextReading };
}

async function examine(source) {
  const profiles = [];
  const onReading = ({ profile }) => profiles.push(profile);
  const { findings } = await diagnose(source, { areas: ['rules', 'proxy'], onReading });
  return { profile: profiles[0], findings, alarms: findings.filter(({ severity }) => severity !== 'info') };
}

describe('with /configz and metrics removed', () => {
  it.each(RECORDINGS)('%s is as clean as with them', async (name) => {
    const load = () => loadEvidence([fixture(`recordings/${name}`)]);
    const [told, inferred] = [await examine(await load()), await examine(bare(await load()))];
    const { mode, config } = told.profile;
    expect(inferred.profile).toMatchObject({
      mode,
      configSource: 'inferred',
      config: { masqueradeAll: config.masqueradeAll, masqueradeBit: config.masqueradeBit },
    });
    // Some were recorded with node ports on no address. That is a fault, with or without its cause.
    const isFaulty = told.alarms.some(({ code }) => code === 'proxy-no-node-port-address');
    if (isFaulty) expect(inferred.alarms).not.toEqual([]);
    else expect(inferred.alarms).toEqual([]);
  });

  it.each(['node-1', 'node-2', 'node-3'])(
    "recovers %s's settings, and finds only the Services that moved",
    async (node) => {
      const { profile, alarms } = await examine(sample({ sample: 'frozen', node }));
      expect(profile.config).toMatchObject({
        clusterCidrs: ['10.244.0.0/16', 'fd00:244::/32'],
        nodePortAddresses: [],
      });
      expect(profile.config.featureGates).toEqual({});
      expect([...new Set(alarms.flatMap(({ services }) => services))].sort()).toEqual(['shop/cart', 'shop/dns']);
    },
  );

  it('takes the mode that fits the API when two have left rules', async () => {
    const edits = { 'nft-list-ruleset.txt': readFixture('samples/frozen/nodes/node-2/nft-list-ruleset.txt') };
    expect((await examine(bare(sample({ edits })))).profile.mode).toBe('iptables');
  });
});

it('takes hints that a silent kube-proxy ignores for a missed change, not for a gate that is off', async () => {
  const objects = (items) => {
    for (const [name, zone] of Object.entries({ 'dns-a': 'zone-1', 'dns-b': 'zone-2' }))
      items.find(({ metadata }) => metadata.name === name).endpoints[0].hints = { forZones: [{ name: zone }] };
  };
  const { alarms } = await examine(sample({ edits: { 'configz.json': null, 'metrics.txt': '' }, objects }));
  expect(alarms).toMatchObject([{ code: 'rules-wrong-backend', services: ['shop/dns'] }]);
});

describe('a planted fault is not taken for a setting', () => {
  it.each([
    [
      "one Service's pod range",
      'node-1',
      'iptables-nft-save.txt',
      '! -s 10.244.0.0/16 -d 10.96.0.81',
      '! -s 10.0.0.0/8 -d 10.96.0.81',
    ],
    ["one Service's lost mark", 'node-1', 'iptables-nft-save.txt', /.*-d 10.96.0.81.*KUBE-MARK-MASQ\n/, ''],
    [
      "the lost mark of a family's only Service",
      'node-1',
      'ip6tables-nft-save.txt',
      /.*-d fd00:96::80.*KUBE-MARK-MASQ\n/,
      '',
    ],
    ['another bit in one rule', 'node-1', 'iptables-nft-save.txt', 'set-xmark 0x4000/0x4000', 'set-xmark 0x20/0x20'],
    ['a lost jump to the node ports', 'node-1', 'iptables-nft-save.txt', /.*must be the last rule.*\n/, ''],
    [
      'one Service that marks everything',
      'node-2',
      'nft-list-ruleset.txt',
      '10.96.0.81 ip saddr != 10.244.0.0/16',
      '10.96.0.81',
    ],
    ['an emptied set of node port addresses', 'node-2', 'nft-list-ruleset.txt', '\t\telements = { 198.18.0.12 }\n', ''],
    [
      'a lost cluster IP mark in IPVS',
      'node-3',
      'iptables-nft-save.txt',
      /.*KUBE-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ\n/,
      '',
    ],
    ["one virtual server's scheduler", 'node-3', 'ipvsadm-save.txt', '10.96.0.81:80 -s rr', '10.96.0.81:80 -s sh'],
  ])('%s', async (_fault, node, file, pattern, replacement) => {
    const change = { node, edits: { [file]: replace(pattern, replacement) } };
    const verdicts = ({ findings }) => findings.map(({ code, severity, services }) => ({ code, severity, services }));
    const told = verdicts(await examine(sample(change)));
    expect(told).not.toEqual([]);
    expect(verdicts(await examine(bare(sample(change))))).toEqual(told);
  });
});
