// For Intel Macs Bun keeps its own signature, which no longer matches the file. macOS kills such a program, while
// on Intel it runs an unsigned one.
const MAGIC_64 = 0xfeedfacf;
const LC_CODE_SIGNATURE = 0x1d;
const COMMAND_COUNT_AT = 16;
const COMMAND_BYTES_AT = 20;
const HEADER_BYTES = 32;

/** Removes the load command that points to the signature, in place. */
export function withoutSignature(file: Buffer): Buffer {
  if (file.readUInt32LE(0) !== MAGIC_64) throw new Error('Not a 64-bit Mach-O file');
  const end = HEADER_BYTES + file.readUInt32LE(COMMAND_BYTES_AT);
  for (let at = HEADER_BYTES; at < end; at += file.readUInt32LE(at + 4)) {
    if (file.readUInt32LE(at) !== LC_CODE_SIGNATURE) continue;
    const size = file.readUInt32LE(at + 4);
    file.copyWithin(at, at + size, end).fill(0, end - size, end);
    file.writeUInt32LE(file.readUInt32LE(COMMAND_COUNT_AT) - 1, COMMAND_COUNT_AT);
    file.writeUInt32LE(end - size - HEADER_BYTES, COMMAND_BYTES_AT);
    break;
  }
  return file;
}
