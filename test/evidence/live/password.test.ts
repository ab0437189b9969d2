import { existsSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { text } from 'node:stream/consumers';
import { expect, it, onTestFinished } from 'vitest';
import { loadConnection } from '../../../src/evidence/live/connection/kubeconfig.ts';
import { Kubectl } from '../../../src/evidence/live/connection/kubectl.ts';

const CONFIG = {
  'current-context': 'c',
  clusters: [{ name: 'c', cluster: { server: 'https://api.invalid' } }],
  users: [{ name: 'c', user: { username: 'bob', password: 'hunter2' } }],
  contexts: [{ name: 'c', context: { cluster: 'c', user: 'c' } }],
};

/** It shows its arguments, then the path, mode and text of its first kubeconfig. */
const FAKE_KUBECTL = `#!/bin/sh
[ "$1" = config ] && exec echo '${JSON.stringify(CONFIG)}'
file=\${KUBECONFIG%%:*}
echo "$*"; echo "$file"; ls -l "$file" | cut -c1-10; cat "$file"
`;

it("keeps the kubeconfig's password off the disk and off kubectl's command line when --username is given", async () => {
  const folder = await mkdtemp(`${tmpdir()}/password-`);
  onTestFinished(() => rm(folder, { recursive: true }));
  await writeFile(`${folder}/kubectl`, FAKE_KUBECTL, { mode: 0o755 });
  const env = { PATH: `${folder}:/usr/bin:/bin`, HOME: folder };
  const kubectl = new Kubectl(
    await loadConnection({ username: 'ann' }, env),
    { current: async () => ({}) },
    undefined,
    env,
  );
  const [args, path, mode, config] = (await text((await kubectl.start(['version'])).stdout)).split('\n');
  await kubectl.close();
  expect([args, mode, existsSync(path)]).toEqual(['--username=ann version', '-rw-------', false]);
  expect(config).not.toContain('hunter2');
  expect(JSON.parse(config).contexts[0].context.user).toBe('c');
});
