import { beforeAll, expect, it, onTestFinished } from 'vitest';
import { loadEvidence } from '../../src/evidence/files/index.ts';
import { saveNarrowly } from '../../src/evidence/live/node/narrow.ts';
import { viewOf } from '../../src/model/view.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { endpointSlice, service } from '../support/lab/index.ts';
import { listingOnly } from '../support/objects.ts';

const OTHERS = 400;
const WEB = '10.96.0.80';
const BACKENDS = ['10.244.1.11', '10.244.1.12'];

describeCluster('one Service among many', () => {
  const lab = useLab();
  const nat = (args) => lab.sh(1, `iptables-legacy -t nat ${args}`);
  const rulesIn = async (chain) => (await nat(`-S ${chain}`)).stdout.split('\n').slice(1);
  const entryOf = async (name) => (await rulesIn('KUBE-SERVICES')).find((rule) => rule.includes(`"default/${name}:`));
  const targetOf = (rule) => rule.split(' ').at(-1);

  async function plant(args, undo) {
    await nat(args);
    onTestFinished(() => nat(undo));
  }

  /** `--save` reads whole dumps, and must find the same. */
  async function findings() {
    const run = async (...more) => {
      const { report } = await lab.pluginJson(['diagnose', 'web', '--only', 'rules', '--settle', '1s', ...more]);
      expect(report.coverage.filter(({ check }) => check === 'rules')).toMatchObject([{ state: 'checked' }]);
      return report.findings;
    };
    const [narrow, whole] = await Promise.all([run(), run('--save', `${await lab.scratch()}/capture`)]);
    expect(narrow).toEqual(whole);
    return narrow.map(({ code, severity }) => `${severity} ${code}`);
  }

  beforeAll(async () => {
    await lab.addNode(1);
    const others = Array.from({ length: OTHERS }, (_, at) => [
      service(`other-${at}`, { clusterIP: `10.96.${1 + (at >> 7)}.${at & 127}` }),
      endpointSlice(
        `other-${at}`,
        [1, 2, 3].map((n) => `10.245.${n * 4 + (at >> 7)}.${1 + (at & 127)}`),
      ),
    ]);
    await lab.create([service('web', { clusterIP: WEB }), endpointSlice('web', BACKENDS), ...others.flat()]);
    await lab.startProxyDaemonSet({ image: 'official', backend: 'legacy' });
  });

  it("leaves most of the others' chains on the node, and takes no failure for an empty dump", async () => {
    const folder = await lab.scratch();
    await lab.snapshot(folder, [1]);
    const cluster = viewOf(await (await listingOnly(await loadEvidence([folder]), 'default/web')).cluster());
    const tools = {
      async tryHere([{ argv }]) {
        const { stdout, ...rest } = await lab.on(1, argv[0], argv.slice(1), { reject: false });
        return [{ ...rest, stdout: `${stdout}\n` }];
      },
    };
    const dump = await saveNarrowly(tools, 'iptables-legacy-save', cluster);
    for (const backend of BACKENDS) expect(dump).toContain(`--to-destination ${backend}:`);
    expect(dump.match(/--to-destination/g).length).toBeLessThan((3 * OTHERS) / 10);
    expect(await saveNarrowly(tools, 'false', cluster)).toBeUndefined();
  });

  it('is healthy', async () => {
    expect(await findings()).toEqual([]);
  });

  it('shows as missing only the entry that was deleted, not the chains that it led to', async () => {
    const entry = (await entryOf('web')).slice('-A '.length);
    await plant(`-D ${entry}`, `-I ${entry}`);
    expect(await findings()).toEqual(['error rules-missing']);
    const { report } = await lab.pluginJson(['diff', 'web', '--settle', '1s']);
    expect(report.nodes[0].differences.map(({ name }) => name)).toEqual(['KUBE-SERVICES']);
  });

  it("follows a jump into another Service's chains", async () => {
    const [own, other] = [targetOf(await entryOf('web')), targetOf(await entryOf('other-7'))];
    await plant(`-I ${own} -j ${other}`, `-D ${own} 1`);
    expect(await findings()).toEqual(['error rules-wrong-backend']);
  });

  it("follows another Service's entry that takes the address", async () => {
    const entry = (await entryOf('other-9')).slice('-A '.length).replace(/-d \S+/, `-d ${WEB}`);
    await plant(`-I ${entry}`, `-D ${entry}`);
    expect(await findings()).toEqual(['error rules-wrong-backend']);
  });

  it('follows a chain to a backend that the API no longer has', async () => {
    await lab.freezeProxy(1);
    onTestFinished(() => lab.thawProxy(1));
    await lab.apply([endpointSlice('web', [BACKENDS[0], '10.244.1.13'])]);
    expect(await findings()).toEqual(['error rules-wrong-backend']);
  });
});
