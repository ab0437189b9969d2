// kube-proxy's configuration and command line. Known words, and the numbers that follow them, stay; all else is replaced.
import { ADDRESS } from './addresses.ts';
import type { Names } from './names.ts';

/** Stands between arguments, so that a flag and its value are seen together. No argument can hold it. */
const BETWEEN = '\0';
/** As in `--flag=value`, `--flag value`, `key: value` and `"key":"value"`. */
const ASSIGNS = `["']?(?::[ \\t]*|=|[ ${BETWEEN}]+)["']?`;

const PIECE = new RegExp(
  [
    `(?<hostKey>(?:hostname-?override|node-name)${ASSIGNS})(?<host>\\w[\\w.-]*)`,
    `(?<deviceKey>(?:bridge-?interface|interface-?name-?prefix)${ASSIGNS})(?<device>\\w[\\w.-]*)`,
    `(?<address>${ADDRESS})(?<port>\\]?:\\d{1,5}(?!\\d))?`,
    `(?<path>(?<=^|[\\s"'=>${BETWEEN}]|:/)/[\\w.@/-]+)`,
    '[\\p{L}\\p{N}]+(?:\\.\\d+[a-z]*)?',
  ].join('|'),
  'giu',
);
const AMOUNT = /^(\d{1,8}(\.\d{1,9})?([nµm]?s|[mh])?)+$/;

export function redactSettings(text: string, names: Names): string {
  let afterKnownWord = false;
  const withoutComments = text.replace(new RegExp(`(^|[ \\t])#[^\\n${BETWEEN}]*`, 'gm'), '');
  return withoutComments.replace(PIECE, (piece: string, ...rest) => {
    const { hostKey, host, deviceKey, device, address, port = '', path } = rest.at(-1);
    if (host) return hostKey + names.name(host.toLowerCase());
    if (device) return deviceKey + names.device(device);
    if (address) return (names.addresses.token(address) ?? names.name(address)) + port;
    if (path) return names.name(path);
    if (/^\d/.test(piece) && piece.length <= 10 && AMOUNT.test(piece)) return afterKnownWord ? piece : '0';
    afterKnownWord = names.isTerm(piece);
    return names.term(piece);
  });
}

export function redactArguments(args: string[], names: Names): string[] {
  if (args.length === 0) return [];
  return redactSettings(args.map((arg) => arg.replaceAll(BETWEEN, '')).join(BETWEEN), names).split(BETWEEN);
}
