import { closeSync, mkdtempSync, openSync, readSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DoctorError, messageOf } from '../base/errors.ts';

export interface Stored {
  size: number;
  /** All of it, or a part. */
  read(most?: number, from?: number): Buffer;
}

/** Keeps bytes out of memory in one file that has no name, so nothing is left behind however the program ends. */
export class Scratch {
  #descriptor: number | undefined;
  length = 0;

  append(bytes: Uint8Array): void {
    try {
      if (this.#descriptor === undefined) {
        const folder = mkdtempSync(join(tmpdir(), 'proxy-doctor-'));
        this.#descriptor = openSync(join(folder, 'scratch'), 'w+', 0o600);
        rmSync(folder, { recursive: true, force: true });
      }
      writeFileSync(this.#descriptor, bytes);
    } catch (error) {
      const message = `Cannot write a scratch file in ${tmpdir()}: ${messageOf(error)}`;
      throw new DoctorError('write-failed', message, 'Set TMPDIR to a folder with room.');
    }
    this.length += bytes.length;
  }

  /** What was appended since the length was `start`. */
  since(start: number): Stored {
    const size = this.length - start;
    const read = (most = size, from = 0): Buffer => {
      const bytes = Buffer.allocUnsafe(Math.max(0, Math.min(most, size - from)));
      if (bytes.length > 0) readSync(this.#descriptor as number, bytes, 0, bytes.length, start + from);
      return bytes;
    };
    return { size, read };
  }

  close(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }
}
