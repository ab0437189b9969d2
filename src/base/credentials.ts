const MASK = 'REDACTED';

const SECRET_WORD = '(?:token|password|passwd|secret|credentials?|api[-_]?key|access[-_]?key|key-data)';
const ASSIGNMENT = new RegExp(`(${SECRET_WORD}[\\w-]{0,30}(?:=|"?: ?(?=")))("[^"\\n]*"|'[^'\\n]*'|[^\\s"'&]+)`, 'gi');
const SECRET_FLAG = new RegExp(`^--?[\\w-]*${SECRET_WORD}$`, 'i');
const FLAG_AND_VALUE = new RegExp(`(--[\\w-]{0,40}${SECRET_WORD} +)[^\\s-]\\S*`, 'gi');

/** Masks what looks like a credential in free text: a command line, a log, an event. */
export function withoutCredentials(text: string): string {
  return text
    .replace(ASSIGNMENT, (_, name: string, value: string) => name + (value.startsWith('"') ? `"${MASK}"` : MASK))
    .replace(FLAG_AND_VALUE, `$1${MASK}`)
    .replace(/(:\/\/)[^\s/@:]*:[^\s/@]*@/g, `$1${MASK}@`)
    .replace(/\b(Bearer|Authorization: Basic) [\w.~+/=-]{8,}/g, `$1 ${MASK}`)
    .replace(/\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*/g, MASK);
}

export function argumentsWithoutCredentials(args: string[]): string[] {
  return args.map((arg, index) =>
    SECRET_FLAG.test(args[index - 1] ?? '') && !arg.startsWith('-') ? MASK : withoutCredentials(arg),
  );
}
