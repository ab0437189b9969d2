// The one line of a crashed container's log that says why. The rest of the log is never kept.
import { stripVTControlCharacters } from 'node:util';
import { withoutCredentials } from '../base/credentials.ts';

const MAX_LINE_LENGTH = 300;

/** Patterns for the cause of a crash, the most reliable first. */
const SIGNS = [
  /^panic: |^fatal error: |\[FATAL\]|^F\d{4} |\b(level|severity)"?[=:] ?"?(fatal|panic|crit)|\bFATAL\b|\[emerg\]/i,
  /^(Caused by: |Exception in thread |Uncaught )|^[\w.$]*(Error|Exception)\b/,
  /\b(error|failed|cannot|can't|unable|denied|refused|invalid|not found|no such|in use)\b|^E\d{4} /i,
];

/** A redacted capture keeps only these phrases of a line. */
const KNOWN_PHRASES = [
  /plugin\/loop: Loop/,
  /Unknown directive|Error during parsing|no nameservers found|not an IP address or file/i,
  /address already in use|cannot assign requested address|permission denied|operation not permitted/i,
  /connection refused|connection reset|no route to host|network is unreachable|i\/o timeout|no such host/i,
  /no such file or directory|read-only file system|no space left on device|too many open files|exec format error/i,
  /out of memory|OutOfMemoryError|segmentation fault|nil pointer dereference/i,
  /certificate signed by unknown authority|certificate has expired|authentication failed|unauthorized|forbidden/i,
];

/** The last line that matches the most reliable pattern, or else the last line. */
export function crashLineOf(log: string): string | undefined {
  const lines = log
    .split('\n')
    .map((line) => stripVTControlCharacters(line.slice(0, 10 * MAX_LINE_LENGTH)).trimEnd())
    .filter((line) => line !== '');
  // Indented lines are frames of a stack trace.
  const marked = SIGNS.map((sign) => lines.findLast((line) => !/^\s/.test(line) && sign.test(line))).find(Boolean);
  const line = marked ?? lines.at(-1);
  if (line === undefined) return undefined;
  const characters = [...withoutCredentials(line).trim()];
  return characters.slice(0, MAX_LINE_LENGTH).join('') + (characters.length > MAX_LINE_LENGTH ? '...' : '');
}

export function redactCrashLine(line: string): string {
  const phrases = KNOWN_PHRASES.flatMap((phrase) => phrase.exec(line)?.[0] ?? []);
  return phrases.length > 0 ? `... ${phrases.join(' ... ')} ...` : '(redacted)';
}
