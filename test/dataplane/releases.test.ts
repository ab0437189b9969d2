import { readdirSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { cellOf } from '../../scripts/conformance/cells.ts';
import { contextsOf, faultsOf } from '../../scripts/conformance/judge.ts';
import { expectationOf } from '../../src/dataplane/kube-proxy/expect/index.ts';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { ServiceIndex } from '../../src/model/index/services.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { diffModes } from '../../src/run/mode-diff.ts';
import { openRun } from '../../src/run/open.ts';
import { expectedRulesOf } from '../../src/run/rules.ts';
import { fixture } from '../support/cli.ts';
import { blamed, changedLines, edited, expectationFor, faults, filesOf, without } from './recordings.ts';

const batch = (name) => fixture(`batches/${name}.tar.xz`);
const version = (text) => ({ overrides: { version: text } });

it.each(readdirSync(fixture('batches')).map((file) => file.replace('.tar.xz', '')))(
  'the random batch of %s has no differences',
  async (name) => {
    expect(await faultsOf(batch(name), cellOf(...name.split('-')))).toEqual([]);
  },
);

describe('an address that two slices list', () => {
  const withSlices = (context, edit) => {
    const services = [...context.cluster.services].map(([key, state]) => [key, state.withSlices(edit(state.slices))]);
    return { ...context, cluster: { ...context.cluster, services: new ServiceIndex(services) } };
  };

  it.each(['iptables', 'nftables', 'ipvs'])('is right whichever slice %s mode visited last', async (mode) => {
    const [context] = await contextsOf(batch(`${mode}-1.36.2`));
    expect(faults(expectationOf(withSlices(context, (slices) => slices.toReversed())))).toEqual([]);
  });

  it('has to be the local copy before 1.36', async () => {
    const [context] = await contextsOf(batch('iptables-1.36.2'));
    const release = { minor: 35, patch: 6, text: '1.35.6' };
    expect(blamed(expectationOf({ ...context, profile: { ...context.profile, release } }))).toContain('shop/s12');
  });
});

it('gives node ports with no address no rules in 1.25', async () => {
  const files = without(filesOf('../faults/no-node-port-address-1.25'), /history|manifest/);
  expect(faults(await expectationFor(files, version('1.25.3')))).toEqual([]);
  expect(faults(await expectationFor(files, version('1.27.1'))).some(({ name }) => name === 'KUBE-NODEPORTS')).toBe(
    true,
  );
});

describe('a release before 1.22', () => {
  it('has no expected rules, in this mode or another', async () => {
    const open = () => openRun(sourceFromFiles(filesOf('../faults/layout-before-1.22')), version('1.21.9'));
    await expect(expectedRulesOf(await open())).rejects.toThrow(/too old to judge/);
    expect(await diffModes(await open(), 'nftables')).toMatchObject({
      status: 'incomplete',
      gaps: [{ reasonCode: 'release-too-old' }],
    });
  });

  it.each([
    ['that is named', version('1.21.9'), /1\.21\.9 is too old to judge/],
    ['that shows in the layout alone', {}, /seems older than 1\.22/],
  ])('is not judged: one %s', async (_how, options, reason) => {
    const report = await diagnose(sourceFromFiles(filesOf('../faults/layout-before-1.22')), options);
    expect(report).toMatchObject({ status: 'incomplete', findings: [] });
    expect(report.coverage.find(({ check }) => check === 'rules')).toMatchObject({
      state: 'not-checked',
      reasonCode: 'release-too-old',
      reason: expect.stringMatching(reason),
    });
  });
});

describe("1.37's node ports on loopback", () => {
  const partial = filesOf('../faults/localhost-node-ports-1.37');
  const counter = (protocol) => `\tcounter localhost-nodeport-rejected-${protocol} {\n\t\tpackets 0 bytes 0\n\t}\n`;
  const chain = (protocol) =>
    `${counter(protocol)}\tchain localhost-nodeport-reject-${protocol} {\n\t\tcounter name "localhost-nodeport-rejected-${protocol}" reject\n\t}\n`;
  const withChains = (...protocols) =>
    edited(partial, /nft-list/, (text) =>
      text.replace(/\tchain localhost-nodeport-reject-tcp \{[^}]*\}\n/, protocols.map(chain).join('')),
    );
  const rejecting = withChains('tcp', 'udp', 'sctp');
  const serving = edited(withChains('udp', 'sctp'), /nft-list/, (text) =>
    text.replace(/.*30777 : goto localhost.*\n/, ''),
  );
  const configured = (addresses) => ({
    overrides: {
      version: '1.37.0',
      configText: `apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: nftables\nnodePortAddresses: [${addresses}]\nfeatureGates: {KubeProxyNFTablesLocalhostNodePorts: true}`,
    },
  });

  it.each([{}, version('1.37.0')])('raise no alarm with %j', async (options) => {
    const { status, findings } = await diagnose(sourceFromFiles(partial), options);
    expect([status, ...findings.filter(({ severity }) => severity !== 'info')]).toEqual(['healthy']);
  });

  it.each([
    ['rejected', rejecting, 'primary'],
    ['served from user space', serving, 'primary, localhost'],
  ])('are generated when TCP is %s', async (_fate, files, addresses) => {
    expect(changedLines(faults(await expectationFor(files, configured(addresses))))).toEqual([]);
    expect(changedLines(faults(await expectationFor(files)))).toEqual([]);
  });

  it('differ when a port that should be served is rejected', async () => {
    expect(blamed(await expectationFor(rejecting, configured('primary, localhost')))).toEqual(['barn/hay']);
  });
});
