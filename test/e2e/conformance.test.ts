import { beforeAll, expect, it } from 'vitest';
import { addTestHost, clearRules, runBatch } from '../../scripts/conformance/batch.ts';
import { type Cell, cellOf } from '../../scripts/conformance/cells.ts';
import { faultsOf } from '../../scripts/conformance/judge.ts';
import { saveApart } from '../../scripts/conformance/save.ts';
import { changedLines, expectationFor, filesOf, pathOf, spelledRules } from '../dataplane/recordings.ts';
import { fixture, runProgram } from '../support/cli.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';

const HOSTS = [1, 2, 4];
const VM = 6;

/** How to load each part, and to read it back into the file of a recording. */
const PARTS = {
  iptables: ['iptables-nft-restore', 'iptables-nft-save', /\/iptables-.*-save/],
  ip6tables: ['ip6tables-nft-restore', 'ip6tables-nft-save', /ip6tables-.*-save/],
  nftables: ['nft -f -', 'nft list ruleset', /nft-list/],
  ipset: ['ipset restore', 'ipset save', /ipset-save/],
  ipvs: ['ipvsadm -R', 'ipvsadm -Sn', /ipvsadm-save/],
  addresses: ['ip -batch -', 'ip -o address show kube-ipvs0', /ip-address/],
} as const;

describeCluster('the generator', () => {
  const lab = useLab({ controllers: false });

  beforeAll(async () => {
    await Promise.all([...HOSTS.map((n) => addTestHost(lab, n)), addTestHost(lab, VM, true)]);
  });

  async function agreesOn(cells: Cell[], nodes: number[], seed: number, size: number) {
    const root = await lab.scratch();
    const verdicts: Record<string, string[]> = {};
    const save = async (saved: Cell[], stage: string, hosts: number[]) => {
      const folders = saved.map(({ name }) => `${root}/${name}-${stage}`);
      await saveApart(lab, hosts, folders);
      for (const [at, cell] of saved.entries()) verdicts[`${cell.name} ${stage}`] = await faultsOf(folders[at], cell);
    };
    await runBatch(lab, { seed, size, cells, nodes, save });
    const none = cells.flatMap(({ name }) => ['created', 'changed'].map((stage) => [`${name} ${stage}`, []]));
    expect(verdicts).toEqual(Object.fromEntries(none));
  }

  async function loadsBack(n: number, recording: string, version: string, parts: (keyof typeof PARTS)[]) {
    const files = filesOf(recording);
    const from = ['--from', fixture(`recordings/${recording}`), '--proxy-version', version];
    for (const part of parts) {
      const [load, read, name] = PARTS[part];
      const { stdout } = await runProgram(['rules', ...from, '--part', part]);
      const printed = (await lab.on(n, 'sh', ['-ec', `${load}; ${read}`], { input: `${stdout}\n` })).stdout;
      const path = pathOf(files, name);
      const kept = part === 'addresses' ? files[path].replace(/^.*kube-ipvs0.*\n/gm, '') : '';
      files[path] = `${kept}${printed}\n`;
    }
    const { differences, gap, expected, actual } = await expectationFor(files, { overrides: { version } });
    expect([changedLines(differences), gap]).toEqual([[], undefined]);
    expect(spelledRules(actual).sort()).toEqual(spelledRules(expected).sort());
  }

  it('agrees with real kube-proxy in iptables and nftables mode, also after changes', () => {
    const cells = [cellOf('iptables', '1.30.3'), cellOf('nftables', '1.33.4'), cellOf('iptables', '1.34.3')];
    return agreesOn(cells, HOSTS, 3, 80);
  });

  it.each([
    ['iptables-1.34.3', '1.34.3', ['iptables', 'ip6tables']],
    ['iptables-1.34.3', '1.23.6', ['iptables', 'ip6tables']],
    ['nftables-1.34.3', '1.34.3', ['nftables']],
    ['nftables-1.34.3', '1.36.0', ['nftables']],
    ['nftables-1.34.3', '1.37.0', ['nftables']],
  ] as const)('prints rules for %s as %s that load, and read back equal', async (recording, version, parts) => {
    await clearRules(lab, 1);
    await loadsBack(1, recording, version, [...parts]);
  });

  it('prints IPVS rules that load, and read back equal', async () => {
    await lab.sh(VM, 'ip link add kube-ipvs0 type dummy');
    await loadsBack(VM, 'ipvs-1.34.3', '1.34.3', ['ipset', 'iptables', 'ip6tables', 'ipvs', 'addresses']);
  });

  it('agrees with real kube-proxy in IPVS mode, also after changes', { timeout: 600_000 }, () =>
    agreesOn([cellOf('ipvs', '1.33.4')], [VM], 2, 12),
  );
});
