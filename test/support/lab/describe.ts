import { dirname } from 'node:path';
import { afterAll, beforeAll, describe, it } from 'vitest';
import { installedExecutable } from '../release.ts';
import { whyNoLab } from './install.ts';
import { kubeletCrashes } from './kubelet.ts';
import { type Lab, type LabOptions, newLab } from './lab.ts';

/** A suite that needs a lab. Where none can run it is skipped with the reason, and under CI it fails. */
export function describeCluster(name: string, define: () => void): void {
  const reason = whyNoLab();
  if (!reason) {
    describe(name, define);
    return;
  }
  it(name, ({ skip }) => {
    if (process.env.CI) throw new Error(`CI may not skip cluster tests: ${reason}`);
    console.warn(`Skipped "${name}": ${reason}`);
    skip(reason);
  });
}

/**
 * A lab that starts before the suite's tests and stops after them. Its plugin is the release executable, which starts
 * much faster, unless `bundle` or LAB_BUNDLE=1 asks for the npm package's.
 */
export function useLab({
  bundle = Boolean(process.env.LAB_BUNDLE),
  ...options
}: LabOptions & { bundle?: boolean } = {}): Lab {
  const lab = newLab();
  beforeAll(async () => {
    const [executable] = await Promise.all([bundle || installedExecutable(), lab.start(options)]);
    if (!bundle) lab.path = `${dirname(executable)}:${lab.path}`;
  });
  afterAll(async () => {
    const crashes = await kubeletCrashes(lab).finally(() => lab.stop());
    if (crashes.length > 0) throw new Error(`A kubelet crashed:\n${crashes.join('\n')}`);
  });
  return lab;
}
