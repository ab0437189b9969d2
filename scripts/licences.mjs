// The licences of the packages in the bundle, which must travel with it.
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';

async function noticeOf(folder) {
  const { name, version, license, author } = JSON.parse(await readFile(join(folder, 'package.json'), 'utf8'));
  const files = (await readdir(folder)).filter((file) => /^(licen[cs]e|copying|notice)/i.test(file));
  const texts = await Promise.all(files.map((file) => readFile(join(folder, file), 'utf8')));
  const owner = author ? ` Its author is ${author.name ?? author}.` : '';
  const body = texts.join('\n').trim() || `The package has no licence file.${owner}`;
  return `${'-'.repeat(80)}\n${name} ${version} (${license ?? 'see below'})\n\n${body}\n`;
}

/** From the outputs in esbuild's metafile, whose paths are relative to `root`. */
export async function licencesOf(outputs, root) {
  const inputs = outputs.flatMap((output) => Object.keys(output.inputs));
  const folders = new Set(inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const notices = await Promise.all([...folders].map((folder) => noticeOf(join(root, folder))));
  return [...new Set(notices)].sort().join('\n');
}
