// A script that could not reach a node leaves its folder empty, and that node must not drop out of the scope.
import { readdirSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';

/** NAME, for the parts of a folder `nodes/NAME`. */
export function nodeOfFolder(parts: string[]): string[] {
  return parts.at(-2) === 'nodes' ? parts.slice(-1) : [];
}

/** The folders in `nodes`, which is the given path or lies in it. */
export function nodeFoldersAt(path: string): string[] {
  try {
    const folder = basename(resolve(path)) === 'nodes' ? path : join(path, 'nodes');
    return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => (entry.isDirectory() ? entry.name : []));
  } catch {
    // Not that layout. A folder that cannot be read has been reported by now.
    return [];
  }
}
