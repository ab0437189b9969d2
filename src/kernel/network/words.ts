// `ip` prints settings as `name value` among words of other meanings.
import { canonicalIp } from '../../base/net/address.ts';

export const MAC = /^([\da-f]{2}:){5}[\da-f]{2}$/;

export function wordAfter(words: string[], name: string): string | undefined {
  const at = words.indexOf(name);
  return at < 0 ? undefined : words[at + 1];
}

export function numberAfter(words: string[], name: string): number | undefined {
  const word = wordAfter(words, name);
  return word && /^\d+$/.test(word) ? Number(word) : undefined;
}

export function addressAfter(words: string[], name: string): string | undefined {
  return canonicalIp(wordAfter(words, name) ?? '');
}

export function macAfter(words: string[], name: string): string | undefined {
  const word = wordAfter(words, name)?.toLowerCase();
  return word && MAC.test(word) ? word : undefined;
}
