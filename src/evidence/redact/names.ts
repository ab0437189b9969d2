// Replaces names word by word, so that a name which is part of another, or of a label or comment, stays so.
import { createHmac } from 'node:crypto';
import { ADDRESS, type AddressMap } from './addresses.ts';
import { DeviceNames } from './devices.ts';
import { isCommonWord, isKnownWord } from './vocabulary.ts';

const LETTERS = 'bcdfghjklmnpqrstvwxz';
const PSEUDONYM_LENGTH = 5;

const ADDRESS_OR_WORD = new RegExp(`(${ADDRESS}(?:\\]?:\\d+)?)|[\\p{L}\\p{N}]+`, 'gu');
const WORD = /[\p{L}\p{N}]+/gu;
/** `v1.34.3` in `v1.34.3-eks-1a2b`, and `5.15.0` in `5.15.0-91-generic`. */
export const VERSION = /^v?\d\.\d{1,2}(?:\.\d{1,3})?(?!\d)/;

export class Names {
  readonly addresses: AddressMap;
  readonly #devices = new DeviceNames();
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
      return isAddress ? replaced : found.replace(WORD, (word) => this.#word(word));
    });
  }

  /** One of Kubernetes' own constants, such as a reason or a kind. Anyone may invent more, and those are replaced. */
  term(text: string): string {
    return this.isTerm(text) ? text : this.name(text);
  }

  isTerm(text: string): boolean {
    return (text.match(WORD) ?? []).every(isKnownWord);
  }

  /** The numbers stay. What follows them is often the builder's own. */
  version(text: string): string {
    const numbers = VERSION.exec(text)?.[0] ?? '';
    return numbers + this.name(text.slice(numbers.length));
  }

  /** A network interface, or a pattern such as `cali+`. */
  device(name: string): string {
    return this.#devices.rename(name);
  }

  /** From now on, a message that has this name gets its replacement, and not a blank. */
  learn(name: string | undefined): void {
    if (name) this.#known.add(name).add(name.split('.')[0] as string);
  }

  isLearned(name: string): boolean {
    return this.#known.has(name);
  }
}
