// Replaces names word by word, so that a name which is part of another, or of a label or comment, stays so.
import { createHmac } from 'node:crypto';
import { withoutCredentials } from '../../base/credentials.ts';
import { ADDRESS, type AddressMap } from './addresses.ts';
import { isCommonWord } from './vocabulary.ts';

const LETTERS = 'bcdfghjklmnpqrstvwxz';
const PSEUDONYM_LENGTH = 5;

const ADDRESS_OR_WORD = new RegExp(`(${ADDRESS}(?:\\]?:\\d+)?)|[\\p{L}\\p{N}]+`, 'gu');
/** An escaped line break is matched apart, so that it does not join the name after it. */
const ADDRESS_OR_TOKEN = new RegExp(
  `(${ADDRESS}|\\\\[nt])|[\\p{L}\\p{N}_/][\\p{L}\\p{N}_.@/-]*(?:(?<=/[\\w-]+):[a-z][\\w-]*)?`,
  'gu',
);

/** Tokens with dots or slashes that belong to the software, not to the cluster. */
const TECHNICAL =
  /^(\/proc\/|\/sys\/|(sigs\.)?k8s\.io\/|i\/o$|host\/network$|(net|kernel)[./]|v1(beta1)?\.[A-Z]\w+$|v?\d+\.\d+\.\d+\S*$|([\d.]+[nµm]?[hms])+$|[\d./]+$)|\.go$/;

export class Names {
  readonly addresses: AddressMap;
  readonly #key: Buffer;
  readonly #pseudonyms = new Map<string, string>();
  readonly #taken = new Set<string>();
  readonly #known = new Set<string>();

  constructor(key: Buffer, addresses: AddressMap) {
    this.#key = key;
    this.addresses = addresses;
  }

  digest(text: string): Buffer {
    return createHmac('sha256', this.#key).update(`name ${text}`).digest();
  }

  #word(word: string): string {
    if (isCommonWord(word)) return word;
    let pseudonym = this.#pseudonyms.get(word);
    for (let attempt = 0; pseudonym === undefined; attempt++) {
      const bytes = this.digest(`${attempt} ${word}`).subarray(0, PSEUDONYM_LENGTH + Math.min(attempt, 3));
      const candidate = Array.from(bytes, (byte) => LETTERS[byte % LETTERS.length]).join('');
      if (!this.#taken.has(candidate)) pseudonym = candidate;
    }
    this.#taken.add(pseudonym);
    this.#pseudonyms.set(word, pseudonym);
    return pseudonym;
  }

  /** Any name, label, path or comment. Addresses in it stay addresses. */
  name(text: string): string {
    return text.replace(ADDRESS_OR_WORD, (found: string, address: string | undefined) => {
      const replaced = address && this.addresses.inText(address);
      const isAddress = replaced && (replaced !== address || /\.|::/.test(address));
      return isAddress ? replaced : found.replace(/[\p{L}\p{N}]+/gu, (word) => this.#word(word));
    });
  }

  /** From now on, `prose` replaces this name wherever it stands alone. */
  learn(name: string | undefined): void {
    if (name) this.#known.add(name).add(name.split('.')[0] as string);
  }

  /**
   * A log or a message, which has to stay readable. It loses known names, addresses, and whatever is written like a
   * name: in quotes, or with dots or slashes.
   */
  prose(text: string, special: (token: string) => string | undefined = () => undefined): string {
    return withoutCredentials(text).replace(
      ADDRESS_OR_TOKEN,
      (found: string, address: string | undefined, at: number, whole: string) => {
        if (address) return this.addresses.inText(address);
        const token = found.replace(/\.+$/, '');
        const isQuoted =
          whole[at - 1] === '"' && /^\\?"(?!:)/.test(whole.slice(at + token.length, at + token.length + 3));
        const isMessage = /(\] |"msg":)"$/.test(whole.slice(Math.max(0, at - 7), at));
        const looksNamed = /[./@]/.test(token) || (isQuoted && !isMessage);
        const isName = this.#known.has(token) || (looksNamed && !TECHNICAL.test(token));
        const replaced =
          special(token) ?? (isName && /\D/.test(token) ? this.name(token) : this.addresses.inText(token));
        return replaced + found.slice(token.length);
      },
    );
  }
}
