// Every file that is read becomes text here.
import { readFileSync } from 'node:fs';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';

/** UTF-8, or whatever a byte order mark says, as with the UTF-16 that PowerShell writes. */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, 'utf-8');
}

export function readText(path: string): string {
  return decodeText(readFileSync(path));
}
