import { DoctorError } from '../../base/errors.ts';
import { decodeText } from '../../base/text.ts';
import type { RawOutput } from '../../model/evidence.ts';
import type { Stored } from '../scratch.ts';

const SHORT_LINE = 8;

export const LIMITS = {
  /** Just under the longest string that Node can hold. */
  fileBytes: 500 * 2 ** 20,
  /** What the archives of one source may unpack to. */
  archiveBytes: 16 * 2 ** 30,
  /** How many times their own size they may unpack to, once past `expansionFromBytes`. */
  expansion: 200,
  expansionFromBytes: 256 * 2 ** 20,
  /** In one file; and in one whose lines are on average shorter than `SHORT_LINE`. */
  lines: 20_000_000,
  shortLines: 1_000_000,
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

/** Undefined for a binary file. */
export function textOf(bytes: Buffer): string | undefined {
  const text = decodeText(bytes);
  return text.slice(0, 4096).includes('\0') ? undefined : text;
}

/** Parsing costs memory for each line, however short. */
function requireFewLines(name: string, text: string, { lines, shortLines }: Limits): void {
  const most = Math.min(lines, Math.max(shortLines, text.length / SHORT_LINE));
  if (text.length <= most) return;
  const lineEnd = text.includes('\n') ? '\n' : '\r';
  for (let at = text.indexOf(lineEnd), count = 0; at >= 0; at = text.indexOf(lineEnd, at + 1)) {
    if (++count <= most) continue;
    const limit = (most < lines ? shortLines : lines).toLocaleString('en-US');
    throw overLimit(name, `has over ${limit} lines${most < lines ? ', nearly all blank' : ''}`);
  }
}

export function outputOf(file: EvidenceFile, limits: Limits): RawOutput | undefined {
  if (file.size > limits.fileBytes) throw overLimit(file.name, `is over ${mebibytes(limits.fileBytes)}`);
  const text = textOf(file.read());
  if (text !== undefined) requireFewLines(file.name, text, limits);
  return text === undefined ? undefined : { name: file.name, text };
}
