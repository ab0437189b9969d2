// Debian 12 has no nft that is new enough to crash the old one, so a script crashes in its place.
import { writeFile } from 'node:fs/promises';
import { beforeAll, expect, it } from 'vitest';
import { NEWER_TOOLS_IMAGE } from '../../src/evidence/live/node/mismatch.ts';
import { FALLBACK_IMAGE } from '../../src/evidence/live/pods/spec.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { endpointSlice, IMAGES, inRuntime, service } from '../support/lab/index.ts';
import { coverageOn, debugPods, expectHealthy } from './live-support.ts';

const OLD_NFT = `#!/bin/sh
case "$*" in "list table "*) kill -SEGV $$ ;; esac
exec /usr/sbin/nft "$@"
`;

describeCluster('an nft that is older than the one that wrote the rules', () => {
  const lab = useLab({ controllers: false });
  const diagnose = () => lab.pluginJson(['diagnose', '--node', 'node-1']);

  beforeAll(async () => {
    const script = `${await lab.scratch()}/nft`;
    await Promise.all([lab.addNode(1), writeFile(script, OLD_NFT, { mode: 0o755 })]);
    await lab.loadImage({ ...IMAGES.tools, tag: FALLBACK_IMAGE, files: { '/usr/local/bin/nft': script } });
    await lab.apply([service('web'), endpointSlice('web', ['10.244.1.9'])]);
    await lab.startProxy(1, { mode: 'nftables' });
    await lab.waitForSync();
  });

  it('is named when no image can read them', async () => {
    const { exitCode, report } = await diagnose();
    expect(coverageOn(report, 'rules', 'node-1')).toMatchObject({
      state: 'not-checked',
      reason: expect.stringMatching(/nft list table ip kube-proxy crashed in the image \S+v0\.8\.6: a newer nft/),
    });
    expect(exitCode).toBe(3);
  });

  it('gives way to an image that can, and leaves no pod', async () => {
    await inRuntime(lab, 1, ['ctr', '-n', 'k8s.io', 'images', 'tag', IMAGES.tools.tag, NEWER_TOOLS_IMAGE]);
    const result = await diagnose();
    expectHealthy(result);
    expect(result.report.notes.join('\n')).toContain(`so it was run in ${NEWER_TOOLS_IMAGE}`);
    expect(await debugPods(lab)).toEqual([]);
  });
});
