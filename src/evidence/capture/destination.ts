// Writes a capture atomically: whole or not at all.
import {
  accessSync,
  constants,
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { DoctorError, messageOf } from '../../base/errors.ts';
import { MANIFEST_FILE, OBJECTS_FILE } from './format.ts';

const ARCHIVE_FOLDER = 'capture';

const isArchive = (path: string): boolean => /\.(tar\.gz|tgz)$/.test(path);

function failure(path: string, error: unknown): DoctorError {
  return error instanceof DoctorError
    ? error
    : new DoctorError('write-failed', `Cannot write ${path}: ${messageOf(error)}`);
}

/** Even `force` replaces a folder only if it is a capture, so that a typo cannot delete a home folder. */
function requireFree(path: string, force: boolean): void {
  const existing = lstatSync(path, { throwIfNoEntry: false });
  if (!existing) return;
  if (existing.isDirectory()) {
    if (existing.dev !== statSync(dirname(resolve(path))).dev) {
      throw new DoctorError('file-exists', `${path} is a mount point`, 'Name a new folder inside it.');
    }
    if (readdirSync(path).length === 0) return;
    if (![MANIFEST_FILE, OBJECTS_FILE].every((file) => existsSync(join(path, file)))) {
      throw new DoctorError('file-exists', `${path} exists and is not a capture`, 'Name a new folder.');
    }
  } else if (!existing.isFile()) {
    throw new DoctorError('file-exists', `${path} is a link or a special file`, 'Name a new path.');
  }
  if (!force) throw new DoctorError('file-exists', `${path} exists`, 'Name a new path, or add --force to replace it.');
}

/** Fails now, rather than after the run, when the path cannot be written. */
export function checkDestination(path: string, force: boolean): void {
  if (path === '' || path === '-' || /\.(zip|tar|xz|bz2|zst)$/.test(path)) {
    throw new DoctorError('usage', `A capture cannot be written to "${path}"`, 'Name a folder or a .tar.gz file.');
  }
  try {
    let folder = dirname(resolve(path));
    while (!existsSync(folder)) folder = dirname(folder);
    if (!statSync(folder).isDirectory()) throw new Error(`${folder} is not a folder`);
    accessSync(folder, constants.W_OK);
    requireFree(path, force);
  } catch (error) {
    throw failure(path, error);
  }
}

export async function writeCapture(
  path: string,
  force: boolean,
  files: Iterable<[file: string, text: string]>,
): Promise<void> {
  const target = resolve(path);
  let staging: string | undefined;
  try {
    mkdirSync(dirname(target), { recursive: true });
    // Beside the target, since a rename is atomic only within one file system.
    staging = mkdtempSync(join(dirname(target), `.${basename(target)}.partial-`));
    let made = join(staging, ARCHIVE_FOLDER);
    for (const [file, text] of files) {
      mkdirSync(dirname(join(made, file)), { recursive: true });
      writeFileSync(join(made, file), text, { flag: 'wx' });
    }
    if (isArchive(path)) {
      made = join(staging, 'archive');
      const { create } = await import('tar');
      await create({ cwd: staging, file: made, gzip: true, portable: true }, [ARCHIVE_FOLDER]);
    }
    requireFree(path, force);
    const replaced = existsSync(target) ? join(staging, 'replaced') : undefined;
    if (replaced) renameSync(target, replaced);
    try {
      renameSync(made, target);
    } catch (error) {
      if (replaced) renameSync(replaced, target);
      throw error;
    }
  } catch (error) {
    throw failure(path, error);
  } finally {
    if (staging) rmSync(staging, { recursive: true, force: true });
  }
}
