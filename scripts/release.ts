// `npm run release`: executables that need no Node, their archives and checksums, and the krew manifest.
import { createHash } from 'node:crypto';
import { copyFile, mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Command, Option } from 'commander';
import { create } from 'tar';
import manifest from '../package.json' with { type: 'json' };
import { BUN_NOTICE, compile } from './release/bun.ts';
import { type Archive, INDEX_FILE, krewManifest } from './release/krew.ts';
import { executableName, TARGETS, type Target } from './release/targets.ts';

const ROOT = fileURLToPath(new URL('..', import.meta.url));

async function buildArchive(target: Target, folder: string): Promise<Archive> {
  const name = `kubectl-proxy-doctor_v${manifest.version}_${target.os}_${target.arch}.tar.gz`;
  const stage = await mkdtemp(join(tmpdir(), 'proxy-doctor-release-'));
  try {
    await compile(join(ROOT, 'dist/cli.mjs'), target, join(stage, executableName(target)));
    await copyFile(join(ROOT, 'LICENSE'), join(stage, 'LICENSE'));
    const bundled = await readFile(join(ROOT, 'dist/THIRD_PARTY_LICENSES'), 'utf8');
    await writeFile(join(stage, 'THIRD_PARTY_LICENSES'), `${BUN_NOTICE}\n${bundled}`);
    const files = [executableName(target), 'LICENSE', 'THIRD_PARTY_LICENSES'];
    await create({ cwd: stage, file: join(folder, name), gzip: true, portable: true }, files);
  } finally {
    await rm(stage, { recursive: true, force: true });
  }
  return {
    target,
    name,
    sha256: createHash('sha256')
      .update(await readFile(join(folder, name)))
      .digest('hex'),
  };
}

const program = new Command('npm run release --')
  .addOption(
    new Option('--target <os/arch...>', 'build only these').choices(TARGETS.map(({ os, arch }) => `${os}/${arch}`)),
  )
  .option('--out <folder>', 'where the archives go', 'release')
  .option(
    '--url <address>',
    'where the archives will be published; {version} is filled in',
    manifest.config.downloadUrl,
  )
  .parse();
const { target: chosen, out, url } = program.opts<{ target?: string[]; out: string; url: string }>();
if (!/^https?:\/\/[^/]/.test(url)) program.error(`error: "${url}" is not an http or https address`);

const folder = resolve(out);
await mkdir(folder, { recursive: true });
const archives: Archive[] = [];
for (const target of TARGETS.filter(({ os, arch }) => chosen?.includes(`${os}/${arch}`) ?? true)) {
  const archive = await buildArchive(target, folder);
  archives.push(archive);
  console.log(join(out, archive.name));
}
await writeFile(join(folder, 'checksums.txt'), archives.map(({ sha256, name }) => `${sha256}  ${name}\n`).join(''));
const krew = krewManifest(manifest.version, url, archives);
const manifests = ['krew-manifest.yaml', INDEX_FILE];
for (const name of manifests) await writeFile(join(folder, name), krew);
// The project's own manifest always describes a whole release.
if (archives.length === TARGETS.length) await writeFile(join(ROOT, 'krew-manifest.yaml'), krew);
for (const name of manifests) console.log(join(out, name));
