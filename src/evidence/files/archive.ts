// Unpacks tar, zip, gzip and xz. No path from an archive is ever used on disk, so none can lead outside.
import { Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import type { ReadEntry } from 'tar';
import { DoctorError, messageOf } from '../../base/errors.ts';
import type { Scratch } from '../scratch.ts';
import { type EvidenceFile, type Input, type Limits, mebibytes, overLimit } from './files.ts';
import { nodeOfFolder } from './node-folders.ts';

export interface Unpacking {
  scratch: Scratch;
  limits: Limits;
  /** Members that are links or devices. */
  links: string[];
  notes: string[];
  /** NAME of each member that is a folder `nodes/NAME`. */
  nodeFolders: string[];
}

type Chunks = AsyncIterable<Uint8Array>;

const TAR_HEADER_BYTES = 512;
const EXTENSION = /(\.tar)?\.(gz|tgz|xz|txz|tar|zip)$/i;

function formatOf(head: Buffer): 'gzip' | 'xz' | 'zip' | 'tar' | undefined {
  const start = head.toString('hex', 0, 6);
  if (start.startsWith('1f8b')) return 'gzip';
  if (start === 'fd377a585a00') return 'xz';
  if (start.startsWith('504b0304')) return 'zip';
  return head.toString('latin1', 257, 262) === 'ustar' && head.includes(0) ? 'tar' : undefined;
}

function* chunksOf(file: EvidenceFile): Generator<Buffer> {
  for (let from = 0; from < file.size; from += 2 ** 16) yield file.read(2 ** 16, from);
}

async function decompressed(file: EvidenceFile, format: 'gzip' | 'xz' | 'tar'): Promise<Chunks> {
  const bytes = Readable.from(chunksOf(file));
  if (format === 'tar') return bytes;
  if (format === 'gzip') return bytes.pipe(createGunzip({ chunkSize: 2 ** 18 }));
  const { default: xz } = await import('xz-decompress');
  return new xz.XzReadableStream(Readable.toWeb(bytes) as never) as unknown as Chunks;
}

/** Checks the total that one source unpacks to against the limits. */
class Unpacker {
  readonly #input: Input;
  readonly #unpacking: Unpacking;
  readonly #mostBytes: number;
  #bytes = 0;
  #members = 0;

  constructor(input: Input, unpacking: Unpacking) {
    const { archiveBytes, expansion, expansionFromBytes } = unpacking.limits;
    const packed = input.files.reduce((sum, { size }) => sum + size, 0);
    this.#input = input;
    this.#unpacking = unpacking;
    this.#mostBytes = Math.min(archiveBytes, Math.max(expansionFromBytes, packed * expansion));
  }

  #countBytes(bytes: number): void {
    this.#bytes += bytes;
    if (this.#bytes > this.#mostBytes)
      throw overLimit(this.#input.name, `unpacks to over ${mebibytes(this.#mostBytes)}`);
  }

  #member(archive: EvidenceFile, path: string): Pick<EvidenceFile, 'name' | 'parts'> {
    const { files, folderDepth } = this.#unpacking.limits;
    const parts = path.split(/[\\/]/).filter((part) => !['', '.', '..'].includes(part));
    if (++this.#members > files) throw overLimit(archive.name, `holds over ${files.toLocaleString('en-US')} files`);
    if (parts.length > folderDepth) throw overLimit(archive.name, `has folders nested over ${folderDepth} deep`);
    return { name: `${archive.name}/${parts.join('/')}`, parts };
  }

  async #zipMembers(archive: EvidenceFile): Promise<EvidenceFile[]> {
    const { scratch, links, limits, nodeFolders } = this.#unpacking;
    if (archive.size > limits.fileBytes) throw overLimit(archive.name, `is over ${mebibytes(limits.fileBytes)}`);
    const { default: yauzl } = await import('yauzl');
    const zip = await yauzl.fromBufferPromise(archive.read());
    const members: EvidenceFile[] = [];
    for await (const entry of zip.eachEntry()) {
      const member = this.#member(archive, entry.fileName);
      const isLink = ((entry.externalFileAttributes >>> 16) & 0o170000) === 0o120000;
      if (isLink) links.push(member.name);
      if (entry.fileName.endsWith('/')) nodeFolders.push(...nodeOfFolder(member.parts));
      if (isLink || entry.fileName.endsWith('/')) continue;
      // The library fails a member that is larger than it says.
      this.#countBytes(entry.uncompressedSize);
      const start = scratch.length;
      for await (const chunk of await zip.openReadStreamPromise(entry)) scratch.append(chunk);
      members.push({ ...member, ...scratch.since(start) });
    }
    return members;
  }

  async #tarReader(
    archive: EvidenceFile,
    members: EvidenceFile[],
  ): Promise<{ write(chunk: Buffer): void; end(): void }> {
    const { scratch, links, nodeFolders } = this.#unpacking;
    const { Parser } = await import('tar');
    const parser = new Parser({ strict: true });
    let ended = false;
    parser.on('eof', () => {
      ended = true;
    });
    parser.on('entry', (entry: ReadEntry) => {
      const member = this.#member(archive, entry.path);
      if (!entry.type.endsWith('File')) {
        if (entry.type === 'Directory') nodeFolders.push(...nodeOfFolder(member.parts));
        else links.push(member.name);
        entry.resume();
        return;
      }
      if (this.#bytes + entry.size > this.#mostBytes + 2 ** 20) this.#countBytes(entry.size);
      const start = scratch.length;
      entry.on('end', () => members.push({ ...member, ...scratch.since(start) }));
      entry.on('data', (chunk) => scratch.append(chunk));
    });
    return {
      write: (chunk) => parser.write(chunk),
      end: () => {
        if (!ended) throw new Error('unexpected end of file');
      },
    };
  }

  /** A tar's members, or the one file that was compressed. */
  async #streamMembers(archive: EvidenceFile, chunks: Chunks): Promise<EvidenceFile[] | EvidenceFile> {
    const { scratch } = this.#unpacking;
    const members: EvidenceFile[] = [];
    const start = scratch.length;
    let head: Buffer | undefined = Buffer.alloc(0);
    let tar: { write(chunk: Buffer): void; end(): void } | undefined;
    for await (const bytes of chunks) {
      this.#countBytes(bytes.length);
      const chunk: Buffer = Buffer.concat(head ? [head, bytes] : [bytes]);
      if (head && formatOf(chunk) === 'tar') tar = await this.#tarReader(archive, members);
      head = head && !tar && chunk.length < TAR_HEADER_BYTES ? chunk : undefined;
      if (tar) tar.write(chunk);
      else if (!head) scratch.append(chunk);
    }
    if (head) scratch.append(head);
    tar?.end();
    const parts = archive.parts.with(-1, (archive.parts.at(-1) as string).replace(EXTENSION, ''));
    return tar ? members : { name: archive.name, parts, ...scratch.since(start) };
  }

  /** The file itself, unless it is an archive. */
  async filesOf(file: EvidenceFile, depth = 0): Promise<EvidenceFile[]> {
    const { limits, notes } = this.#unpacking;
    const isGiven = depth === 0 && this.#input.files.length === 1;
    // Bundles hold years of rotated system logs.
    const mayBeArchive =
      isGiven || (EXTENSION.test(file.name) && !file.parts.some((part) => /^(var_)?log$/.test(part)));
    const format = mayBeArchive ? formatOf(file.read(TAR_HEADER_BYTES)) : undefined;
    if (!format) return [file];
    if (depth >= limits.archiveDepth) throw overLimit(file.name, `is within ${depth} other archives`);
    let unpacked: EvidenceFile[] | EvidenceFile;
    try {
      unpacked = await (format === 'zip'
        ? this.#zipMembers(file)
        : this.#streamMembers(file, await decompressed(file, format)));
    } catch (error) {
      if (error instanceof DoctorError) throw error;
      const message = `${file.name} is a damaged or cut ${format} archive (${messageOf(error)})`;
      if (isGiven) throw new DoctorError('bad-input', message, 'Copy it again.');
      notes.push(`${message}, and is ignored.`);
      return [];
    }
    if (!Array.isArray(unpacked)) return this.filesOf(unpacked, depth + 1);
    // An archive stands for a folder of its name.
    const folder = file.parts.with(-1, (file.parts.at(-1) as string).replace(EXTENSION, ''));
    const found: EvidenceFile[][] = [];
    for (const member of unpacked)
      found.push(await this.filesOf({ ...member, parts: [...folder, ...member.parts] }, depth + 1));
    return found.flat();
  }
}

/** The input with each archive replaced by its members. */
export async function unpack(input: Input, unpacking: Unpacking): Promise<Input> {
  const unpacker = new Unpacker(input, unpacking);
  const found: EvidenceFile[][] = [];
  for (const file of input.files) found.push(await unpacker.filesOf(file));
  return { ...input, files: found.flat() };
}
