import { closeSync, createReadStream, openSync, readdirSync, readSync, type Stats, statSync } from 'node:fs';
import { basename, dirname, join, resolve, sep } from 'node:path';
import { DoctorError, messageOf } from '../../base/errors.ts';
import { type EvidenceFile, fileOfBytes, type Input, type Limits, mebibytes, overLimit } from './files.ts';

function orExplain<Result>(path: string, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    const missing = (error as NodeJS.ErrnoException).code === 'ENOENT';
    throw new DoctorError('bad-input', missing ? `${path} does not exist` : `Cannot read ${path}: ${messageOf(error)}`);
  }
}

function diskFile(path: string, parts: string[], size: number): EvidenceFile {
  const read = (most = size, from = 0): Buffer =>
    orExplain(path, () => {
      const bytes = Buffer.allocUnsafe(Math.max(0, Math.min(most, size - from)));
      const descriptor = openSync(path, 'r');
      try {
        return bytes.subarray(0, readSync(descriptor, bytes, 0, bytes.length, from));
      } finally {
        closeSync(descriptor);
      }
    });
  return { name: path, parts, size, read };
}

/** Links inside a folder are not followed: the folder may be a stranger's unpacked archive. */
function filesUnder(root: string, limits: Limits, links: string[]): EvidenceFile[] {
  const files: EvidenceFile[] = [];
  const visit = (parts: string[]): void => {
    const folder = join(root, ...parts);
    if (parts.length > limits.folderDepth) throw overLimit(root, `has folders nested over ${limits.folderDepth} deep`);
    const entries = orExplain(folder, () => readdirSync(folder, { withFileTypes: true }));
    for (const entry of entries.sort((left, right) => (left.name < right.name ? -1 : 1))) {
      const path = join(folder, entry.name);
      if (entry.name === '.git') continue;
      if (entry.isDirectory()) visit([...parts, entry.name]);
      else if (!entry.isFile()) links.push(path);
      else files.push(diskFile(path, [...parts, entry.name], orExplain(path, () => statSync(path)).size));
      if (files.length > limits.files)
        throw overLimit(root, `holds over ${limits.files.toLocaleString('en-US')} files`);
    }
  };
  visit([]);
  return files;
}

async function inputOfStream(name: string, stream: AsyncIterable<Buffer>, limits: Limits): Promise<Input> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of stream) {
    size += chunk.length;
    if (size > limits.fileBytes) throw overLimit(name, `is over ${mebibytes(limits.fileBytes)}`);
    chunks.push(chunk);
  }
  return { name, context: [], files: [fileOfBytes(name, [name], Buffer.concat(chunks))] };
}

/** A folder, a file, a pipe, or `-` for `stdin`. Adds the links that it does not follow to `links`. */
export async function readInput(
  path: string,
  stdin: () => AsyncIterable<Buffer>,
  limits: Limits,
  links: string[],
): Promise<Input> {
  if (path === '-') return inputOfStream('stdin', stdin(), limits);
  const stats: Stats = orExplain(path, () => statSync(path));
  if (stats.isDirectory())
    return { name: path, context: resolve(path).split(sep), files: filesUnder(path, limits, links) };
  if (!stats.isFile()) return inputOfStream(path, createReadStream(path), limits);
  return {
    name: path,
    context: dirname(resolve(path)).split(sep),
    files: [diskFile(path, [basename(path)], stats.size)],
  };
}
