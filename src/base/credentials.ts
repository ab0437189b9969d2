const MASK = 'REDACTED';

const SECRET_WORD =
  '(?:token|password|passwd|passphrase|secret|credentials?|(?:api|access|private|account)[-_]?key|key-data|(?<![a-z])(?:pass|pwd|auth|sig|signature)(?![a-z]))';
const VALUE = String.raw`\\+"[^"\\\n]*\\+"|"[^"\n]*"|'[^'\n]*'|[^\s"'&\\]+`;
/** `DB_PASS=x`, `password: x`, `{"token":"x"}`, `{'token': 'x'}`, and JSON within JSON. */
const ASSIGNMENT = new RegExp(
  String.raw`(${SECRET_WORD}(?:[\w-]{0,30}(?:=|\\*["']?: ?(?=\\*["']))|: ))(${VALUE})`,
  'gi',
);
const SECRET_FLAG = new RegExp(`^--?[\\w-]*${SECRET_WORD}$`, 'i');
const FLAG_AND_VALUE = new RegExp(`(--[\\w-]{0,40}${SECRET_WORD} +)[^\\s-]\\S*`, 'gi');

/** Masks what looks like a credential in free text: a command line, a log, an event. */
export function withoutCredentials(text: string): string {
  return text
    .replace(/\b(Bearer|Authorization: Basic) [\w.~+/=-]{8,}/gi, `$1 ${MASK}`)
    .replace(ASSIGNMENT, (_, name: string, value: string) => {
      const quote = /^\\*["']/.exec(value)?.[0] ?? '';
      return name + quote + MASK + quote;
    })
    .replace(FLAG_AND_VALUE, `$1${MASK}`)
    .replace(/(:\/\/)[^\s/@:]*:[^\s/@]*@/g, `$1${MASK}@`)
    .replace(/(\b(?:mysql|mariadb)\w* (?:[^\n]{0,200}? )?-p)[^\s"']+/g, `$1${MASK}`)
    .replace(/(-----BEGIN [A-Z ]*PRIVATE KEY-----)(?:[\w\s+/=]|\\n)*/g, `$1${MASK}`)
    .replace(/\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*/g, MASK);
}

export function argumentsWithoutCredentials(args: string[]): string[] {
  return args.map((arg, index) =>
    SECRET_FLAG.test(args[index - 1] ?? '') && !arg.startsWith('-') ? MASK : withoutCredentials(arg),
  );
}
