import { expect, it } from 'vitest';
import { harmfulChanges, injectedFailure } from '../../../src/evidence/live/pods/admission.ts';
import { ownContainerState } from '../../../src/evidence/live/pods/failures.ts';

const asked = {
  metadata: { name: 'p', labels: { ours: 'yes' } },
  spec: { nodeName: 'a', hostNetwork: true, hostPID: true, dnsPolicy: 'Default', containers: [{ name: 'debug' }] },
};
const admitted = (spec, metadata = {}) => ({
  metadata: { ...asked.metadata, ...metadata },
  spec: { ...asked.spec, ...spec },
});

it.each([
  ['turned hostNetwork off', admitted({ hostNetwork: undefined })],
  ['changed nodeName to another node', admitted({ nodeName: 'b' })],
  ['removed nodeName', admitted({ nodeName: undefined })],
  ['turned hostPID off', admitted({ hostPID: false })],
  ['turned hostUsers off', admitted({ hostUsers: false })],
  ['set runtimeClassName to gvisor', admitted({ runtimeClassName: 'gvisor' })],
  ['removed the container debug', admitted({ containers: [{ name: 'other' }] })],
  ['changed the label ours', admitted({}, { labels: {} })],
])('sees that admission %s', (change, pod) => {
  expect(harmfulChanges(asked, pod)).toEqual([change]);
});

it('accepts a mirrored image, more labels, a sidecar and a resolver that is not read', () => {
  const containers = [{ name: 'agent' }, { name: 'debug', image: 'mirror.invalid/x' }];
  const pod = admitted({ containers, dnsPolicy: 'None' }, { labels: { ours: 'yes', team: 'a' } });
  expect(harmfulChanges(asked, pod)).toEqual([]);
});

it("never takes a sidecar's state for the debug container's", () => {
  const containerStatuses = [
    { name: 'agent', state: { running: {} } },
    { name: 'debug', state: { waiting: {} } },
  ];
  expect(ownContainerState({ status: { containerStatuses } })).toEqual({ waiting: {} });
});

it('blames an init container that is still running only once time is up', () => {
  const pod = { status: { initContainerStatuses: [{ name: 'wait', state: { running: {} } }] } };
  expect(injectedFailure(pod)).toBeUndefined();
  expect(injectedFailure(pod, true)?.message).toMatch(/container wait .* did not finish in time/);
});
