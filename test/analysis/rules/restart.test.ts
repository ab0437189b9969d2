import { expect, it } from 'vitest';
import { adding, diagnoseSample, proxyPod } from '../../support/proxy-evidence.ts';

const ownedBy = (kind) =>
  adding(
    proxyPod({
      metadata: { ownerReferences: kind ? [{ kind, name: 'owner' }] : [] },
      containerStatus: { containerID: 'containerd://abc123' },
    }),
  );

const onK3s = (role) => (items) => {
  items.find(({ kind }) => kind === 'Node').metadata.annotations['k3s.io/node-args'] = `["${role}"]`;
};

it.each([
  ['a DaemonSet', ownedBy('DaemonSet'), ['kubectl -n kube-system delete pod kube-proxy-abcde']],
  ['a static pod', ownedBy('Node'), ['crictl stop abc123']],
  ['a pod that nothing would bring back', ownedBy(undefined), ['crictl stop abc123']],
  ['a k3s server', onK3s('server'), ['systemctl restart k3s']],
  ['a k3s agent', onK3s('agent'), ['systemctl restart k3s-agent']],
  ['something unknown', undefined, []],
])('wrong rules come with the restart that works for %s', async (_case, objects, commands) => {
  const { findings } = await diagnoseSample({ sample: 'frozen', objects });
  const { next } = findings.find(({ code }) => code === 'rules-wrong-backend');
  expect(next.filter(({ changes }) => changes).map(({ command }) => command)).toEqual(commands);
});
