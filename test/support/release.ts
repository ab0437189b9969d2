// The release for this machine, built once for each bundle and shared by the test files that need it.
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { extract } from 'tar';
import { executableName, hostTarget } from '../../scripts/release/targets.ts';
import { ROOT } from './cli.ts';

const CACHE = `${ROOT}release/for-tests`;
const INPUTS = ['dist/cli.mjs', 'scripts/release.ts', 'scripts/release/bun.ts', 'scripts/release/krew.ts'];

const archiveIn = async (folder) =>
  join(
    folder,
    (await readdir(folder)).find((name) => name.endsWith('.tar.gz')),
  );

async function build(folder, key) {
  await mkdir(CACHE, { recursive: true });
  const outdated = (await readdir(CACHE)).filter((name) => !name.startsWith(key));
  for (const name of outdated) await rm(join(CACHE, name), { recursive: true, force: true });
  const draft = await mkdtemp(`${folder}-`);
  const { os, arch } = hostTarget();
  await execa('tsx', ['scripts/release.ts', '--target', `${os}/${arch}`, '--out', draft], {
    cwd: ROOT,
    preferLocal: true,
  });
  await extract({ cwd: draft, file: await archiveIn(draft) });
  // Another test file may have got there first.
  await rename(draft, folder).catch(() => rm(draft, { recursive: true }));
}

/** Paths of the archive, its krew manifest, and the executable unpacked from it. */
export async function hostRelease() {
  const hash = createHash('sha256');
  for (const path of INPUTS) hash.update(await readFile(`${ROOT}${path}`));
  const key = hash.digest('hex').slice(0, 16);
  const folder = join(CACHE, key);
  if (!existsSync(folder)) await build(folder, key);
  return {
    folder,
    archive: await archiveIn(folder),
    manifest: join(folder, 'krew-manifest.yaml'),
    executable: join(folder, executableName(hostTarget())),
  };
}

export const installedExecutable = async () => (await hostRelease()).executable;
