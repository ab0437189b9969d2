import { createHash } from 'node:crypto';
import { cp, mkdir, readdir, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { cached, IPTABLES_COMMANDS, installRelease } from './install.ts';

export interface Image {
  tag: string;
  /** Paths on this machine. Each goes to /usr/sbin, with the libraries that it loads. */
  programs: string[];
  /** BusyBox's commands in /bin. */
  commands: 'all' | string[];
  /** More files, as a path in the image and one on this machine. */
  files?: Record<string, string>;
  env?: string[];
  /** A folder to use instead of the cache, for an image that changes with every build of the program. */
  buildIn?: string;
}

const XTABLES = '/usr/lib/x86_64-linux-gnu/xtables';
const NETFILTER = ['/usr/sbin/xtables-legacy-multi', '/usr/sbin/xtables-nft-multi', '/usr/sbin/nft', '/sbin/ipset'];

export const IMAGES = {
  /** Everything. It is also the pause image and that of every test pod. */
  tools: {
    tag: 'lab.invalid/tools:1',
    programs: [...NETFILTER, '/usr/sbin/conntrack', '/sbin/ipvsadm', '/sbin/ip', '/usr/bin/socat'],
    commands: 'all',
    files: { '/bin/echo.sh': fileURLToPath(new URL('scripts/echo.sh', import.meta.url)) },
  },
  /** Like kube-proxy's official image: a shell and a few commands, but no conntrack, ip or ipvsadm. */
  official: {
    tag: 'lab.invalid/official:1',
    programs: [...NETFILTER, '/bin/dash', '/bin/cat', '/bin/grep', '/usr/bin/wc', '/bin/sleep'],
    commands: [],
    files: { '/bin/sh': '/bin/dash' },
  },
  /** Like EKS's minimal image: conntrack, but no shell, cat, sleep, ip or ipvsadm. */
  minimal: { tag: 'lab.invalid/minimal:1', programs: [...NETFILTER, '/usr/sbin/conntrack'], commands: [] },
} satisfies Record<string, Image>;

export type ImageName = keyof typeof IMAGES;

/** One of the images above, with kube-proxy added. */
export async function proxyImage(base: ImageName, version: string): Promise<Image> {
  const image: Image = IMAGES[base];
  const files = { ...image.files, '/usr/local/bin/kube-proxy': await installRelease(version) };
  return { ...image, files, tag: `lab.invalid/${base === 'tools' ? '' : `${base}/`}kube-proxy:v${version}` };
}

const sha256 = (content: string | Buffer): string => createHash('sha256').update(content).digest('hex');

async function linkIptables(root: string): Promise<void> {
  await mkdir(`${root}/usr/legacy`);
  for (const name of IPTABLES_COMMANDS) {
    await symlink('xtables-nft-multi', `${root}/usr/sbin/${name}`);
    await symlink('../sbin/xtables-legacy-multi', `${root}/usr/legacy/${name}`);
    for (const backend of ['legacy', 'nft']) {
      await symlink(`xtables-${backend}-multi`, `${root}/usr/sbin/${name.replace('tables', `tables-${backend}`)}`);
    }
  }
}

async function fillRoot(root: string, image: Image): Promise<void> {
  const copy = (from: string, to = from) => cp(from, `${root}${to}`, { dereference: true, recursive: true });
  for (const folder of ['bin', 'etc', 'proc', 'sys', 'dev', 'run', 'tmp', 'var', 'usr/sbin']) {
    await mkdir(`${root}/${folder}`, { recursive: true });
  }
  for (const program of image.programs) await copy(program, `/usr/sbin/${basename(program)}`);
  for (const [to, from] of Object.entries(image.files ?? {})) await copy(from, to);
  await copy('/etc/protocols');
  await cp(XTABLES, `${root}${XTABLES}`, { recursive: true, verbatimSymlinks: true });
  const extensions = (await readdir(XTABLES)).map((file) => `${XTABLES}/${file}`);
  const loaders = [...image.programs, ...Object.values(image.files ?? {}), ...extensions];
  const { stdout } = await execa('ldd', loaders, { reject: false });
  for (const library of new Set(stdout.match(/\/\S+(?= \(0x)/g))) await copy(library);
  await linkIptables(root);
  const commands =
    image.commands === 'all' ? (await execa({ lines: true })`/bin/busybox --list`).stdout : image.commands;
  if (commands.length > 0) await copy('/bin/busybox');
  for (const name of commands) if (name !== 'busybox') await symlink('busybox', `${root}/bin/${name}`);
}

async function assemble(image: Image, folder: string): Promise<void> {
  await fillRoot(`${folder}/root`, image);
  const run = execa({ cwd: folder });
  await run`tar -C root -cf layer.tar .`;
  const config = {
    architecture: 'amd64',
    os: 'linux',
    config: { Env: image.env ?? ['PATH=/usr/local/bin:/usr/sbin:/bin'], Cmd: ['sleep', '86400'] },
    rootfs: { type: 'layers', diff_ids: [`sha256:${sha256(await readFile(`${folder}/layer.tar`))}`] },
  };
  const manifest = [{ Config: 'config.json', RepoTags: [image.tag], Layers: ['layer.tar'] }];
  await writeFile(`${folder}/config.json`, JSON.stringify(config));
  await writeFile(`${folder}/manifest.json`, JSON.stringify(manifest));
  await run`tar --remove-files -cf image.tar manifest.json config.json layer.tar`;
  await rm(`${folder}/root`, { recursive: true });
}

/** Assembles an image from this machine's files, and returns an archive that containerd imports. */
export async function buildImage(image: Image): Promise<string> {
  if (image.buildIn) {
    await assemble(image, image.buildIn);
    return `${image.buildIn}/image.tar`;
  }
  const files = Object.entries(image.files ?? {});
  const contents = await Promise.all(files.map(async ([to, from]) => [to, sha256(await readFile(from))]));
  const key = sha256(JSON.stringify({ ...image, files: contents })).slice(0, 12);
  return `${await cached(`image-${key}`, (folder) => assemble(image, folder))}/image.tar`;
}
