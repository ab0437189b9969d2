import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { startCapture } from '../../src/evidence/capture/index.ts';
import { loadEvidence, sourceFromFiles } from '../../src/evidence/files/index.ts';
import { parseClientName } from '../../src/model/client.ts';
import { fixture } from '../support/cli.ts';
import { folderWith, sample } from './support.ts';

const VERSION_1 = fixture('captures/version-1');
const OBJECTS = { 'objects.json': sample('healthy/cluster/objects.json') };
const listOf = (...items) => JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
const policy = (spec, apiVersion = 'networking.k8s.io/v1') => ({
  apiVersion,
  kind: 'NetworkPolicy',
  metadata: { name: 'p', namespace: 'shop' },
  spec,
});
const recordOf = (files) => sourceFromFiles({ ...OBJECTS, ...files }).cluster();

describe('a kind of object that was not listed', () => {
  it('is not collected in an old capture, also once that is captured again', async () => {
    const path = join(folderWith(), 'again');
    await (await startCapture(await loadEvidence([VERSION_1]), path)).commit();
    for (const capture of [VERSION_1, path]) {
      expect(await (await loadEvidence([capture])).cluster()).toMatchObject({
        origin: 'capture',
        gaps: { NetworkPolicy: { reasonCode: 'not-collected' }, Deployment: { reasonCode: 'not-collected' } },
      });
    }
  });

  it('can be given beside an old capture', async () => {
    const { gaps, listed } = await (
      await loadEvidence([VERSION_1, folderWith({ more: listOf(policy({})) })])
    ).cluster();
    expect([gaps.NetworkPolicy, listed.NetworkPolicy.length]).toEqual([undefined, 1]);
  });

  it('differs from an empty list, also in a capture of saved files', async () => {
    const path = join(folderWith(), 'out');
    await (await startCapture(sourceFromFiles({ ...OBJECTS, 'netpol-all-namespaces.json': listOf() }), path)).commit();
    const { origin, gaps } = await (await loadEvidence([path])).cluster();
    expect([origin, gaps.NetworkPolicy, gaps.Namespace?.reasonCode]).toEqual(['by-hand', undefined, 'not-collected']);
  });
});

describe('saved objects of the optional kinds', () => {
  it('keep the difference between an empty selector and none', async () => {
    const spec = { podSelector: {}, ingress: [{}, { from: [{ namespaceSelector: {} }], ports: [{ port: 'http' }] }] };
    expect((await recordOf({ more: listOf(policy(spec)) })).listed.NetworkPolicy[0].spec).toEqual(spec);
  });

  it("count Calico's NetworkPolicy as another kind", async () => {
    const { listed, gaps, otherPolicies } = await recordOf({
      more: listOf(policy({ selector: 'all()' }, 'projectcalico.org/v3')),
    });
    expect([listed.NetworkPolicy, gaps.NetworkPolicy.reasonCode]).toEqual([[], 'not-collected']);
    expect(otherPolicies).toMatchObject([{ resource: 'networkpolicies.crd.projectcalico.org', inUse: true }]);
  });

  it('give a gap when they are malformed, and a Helm template is ignored', async () => {
    const { gaps } = await recordOf({
      more: listOf(policy({ ingress: 'all' })),
      'chart.yaml': 'apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: {{ .Name }}-a: b\n',
    });
    expect(gaps.NetworkPolicy).toMatchObject({
      reasonCode: 'unreadable',
      reason: expect.stringContaining('spec.ingress'),
    });
    expect(gaps.Deployment.reasonCode).toBe('not-collected');
  });
});

it.each([
  ['api-0', 'Pod', undefined],
  ['shop/api-0', 'Pod', 'shop'],
  ['pod/shop/api-0', 'Pod', 'shop'],
  ['deploy/api-0', 'Deployment', undefined],
  ['shop/sts/api-0', 'StatefulSet', 'shop'],
])('reads --client %s', (text, kind, namespace) => {
  expect(parseClientName(text)).toEqual({ kind, namespace, name: 'api-0' });
});
