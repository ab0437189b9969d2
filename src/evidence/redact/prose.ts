// Logs and messages may say anything, so only known words stay. Names are replaced, and all else is left out.
import { withoutCredentials } from '../../base/credentials.ts';
import { ADDRESS } from './addresses.ts';
import { type Names, VERSION } from './names.ts';

const LEFT_OUT = '...';

const KEPT = [
  // I1225 08:01:52.100000       1
  String.raw`[IWEF]\d{4} \d\d:\d\d:\d\d(?:\.\d+)? +\d{1,7}(?= )`,
  // 2026-12-25T08:01:52.1Z
  String.raw`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)`,
  // "ts":1798185712100.25
  String.raw`(?<="ts":)\d[\d.e+]*`,
  // The escapes of a quoted line break, tab, <, > and &
  String.raw`\\(?:[nt]|u003[ce]|u0026)`,
].join('|');
const TOKEN = String.raw`(?:\\u)?[\p{L}\p{N}\p{M}_/][\p{L}\p{N}\p{M}_.@/-]*(?:(?<=/[\w-]+):[a-z][\w-]*)?`;
const PIECE = new RegExp(String.raw`(${KEPT})|(${ADDRESS})(\]?:\d{1,5}(?!\d))?|${TOKEN}|\P{ASCII}+`, 'gu');

/** A number may be an account or a PIN. It stays only after a word that makes it a count, a line or a code. */
const BEFORE_NUMBER =
  /(\.go:|stdin:[\d:-]*|\b(code|statuscode|status|line|port|signal|errno|revision|v|num[A-Z]\w+)["\\]*[ :=]+["\\]*)$/i;
const DURATION = /^(\d{1,4}(\.\d+)?([nµm]?s|[mh]))+$/;

function redactToken(token: string, before: string, after: string, names: Names): string {
  if (/^\d+$/.test(token)) {
    if (token.length <= 5 && BEFORE_NUMBER.test(before)) return token;
    // A line of JSON must stay JSON.
    return /":\[?$/.test(before) ? '0' : LEFT_OUT;
  }
  if (DURATION.test(token)) return token;
  if (VERSION.test(token) && /^v|^\d+\.\d+\.\d/.test(token)) return names.version(token);
  if (/^[\d.]+$/.test(token)) return /":\[?$/.test(before) ? '0' : LEFT_OUT;
  const isMessage = /(\] |"msg":)"$/.test(before);
  const isQuoted = before.endsWith('"') && /^\\?"(?!:)/.test(after) && !isMessage;
  const hasName = token.split(/[/:]/).some((part) => names.isLearned(part));
  // An object's name may be an ordinary word. It is treated as a name only where a name is expected.
  if (hasName && (isQuoted || /^[^/]+\/[^/]+$/.test(token))) return names.name(token);
  if (/nodes? \\?"$/.test(before)) return names.name(token);
  if (names.isTerm(token)) return token;
  return hasName || isQuoted || /[./]/.test(token) ? names.name(token.replace(/^\\/, '')) : LEFT_OUT;
}

/** `special` may give the replacement of a token, such as a chain's name. */
export function redactProse(text: string, names: Names, special?: (token: string) => string | undefined): string {
  const masked = withoutCredentials(text);
  const replace = (found: string, kept: string, address: string, port = '', at = 0): string => {
    if (kept) return kept;
    if (address) return (names.addresses.token(address) ?? address.replace(/\w+/g, LEFT_OUT)) + port;
    if (!/[\p{L}\p{N}]/u.test(found)) return /^[ -~]*$/.test(found) ? found : LEFT_OUT;
    const token = found.replace(/\.+$/, '');
    const [before, after] = [
      masked.slice(Math.max(0, at - 24), at),
      masked.slice(at + token.length, at + token.length + 3),
    ];
    return (special?.(token) ?? redactToken(token, before, after, names)) + found.slice(token.length);
  };
  return masked.replace(PIECE, replace).replace(/\.\.\.(?:[ !#$%&'*+,:;=?@^_`|~-]*\.\.\.)+/g, LEFT_OUT);
}
