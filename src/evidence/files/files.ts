import { DoctorError } from '../../base/errors.ts';
import type { RawOutput } from '../../model/evidence.ts';
import type { Stored } from '../scratch.ts';

export const LIMITS = {
  /** Just under the longest string that Node can hold. */
  fileBytes: 500 * 2 ** 20,
  /** What the archives of one source may unpack to. */
  archiveBytes: 16 * 2 ** 30,
  /** How many times their own size they may unpack to, once past `expansionFromBytes`. */
  expansion: 200,
  expansionFromBytes: 256 * 2 ** 20,
  files: 200_000,
  folderDepth: 32,
  archiveDepth: 3,
};

export type Limits = typeof LIMITS;

export interface EvidenceFile extends Stored {
  /** For messages. */
  name: string;
  /** The folders and name within its source. */
  parts: string[];
}

/** What one `--from` gave. */
export interface Input {
  /** The folders that lead to it, which may name the node. */
  context: string[];
  name: string;
  files: EvidenceFile[];
}

export function overLimit(name: string, what: string): DoctorError {
  return new DoctorError('bad-input', `${name} ${what}`, 'Pass only the files that matter with --from.');
}

export const mebibytes = (bytes: number): string => `${Math.ceil(bytes / 2 ** 20).toLocaleString('en-US')} MiB`;

export function fileOfBytes(name: string, parts: string[], bytes: Buffer): EvidenceFile {
  return {
    name,
    parts,
    size: bytes.length,
    read: (most = bytes.length, from = 0) => bytes.subarray(from, from + most),
  };
}

/** UTF-8, or UTF-16 as PowerShell writes it. Undefined for a binary file. */
export function decode(bytes: Buffer): string | undefined {
  const [first, second, third, fourth] = bytes;
  const littleEndian = (first === 0xff && second === 0xfe) || (first && second === 0 && third && fourth === 0);
  const bigEndian = (first === 0xfe && second === 0xff) || (first === 0 && second && third === 0 && fourth);
  const even = bytes.subarray(0, bytes.length & ~1);
  const text = littleEndian
    ? even.toString('utf16le')
    : bigEndian
      ? Buffer.from(even).swap16().toString('utf16le')
      : bytes.toString('utf8');
  return text.slice(0, 4096).includes('\0') ? undefined : text.replace(/^\ufeff/, '');
}

export function outputOf(file: EvidenceFile, limits: Limits): RawOutput | undefined {
  if (file.size > limits.fileBytes) throw overLimit(file.name, `is over ${mebibytes(limits.fileBytes)}`);
  const text = decode(file.read());
  return text === undefined ? undefined : { name: file.name, text };
}
