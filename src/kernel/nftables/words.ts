import type { Elements } from '../rule.ts';

const WORD = /"[^"]*"|[{},]|[^\s{},"]+/g;

export function unquote(word: string): string {
  return word.startsWith('"') ? word.slice(1, -1) : word;
}

/** A cursor over the words of an nft rule. Quoted words keep their quotes, so that they never pass for keywords. */
export class Words {
  private readonly words: string[];
  position = 0;

  constructor(text: string) {
    this.words = text.match(WORD) ?? [];
  }

  get done(): boolean {
    return this.position >= this.words.length;
  }

  peek(ahead = 0): string {
    return this.words[this.position + ahead] ?? '';
  }

  isAhead(word: string): boolean {
    return this.words.includes(word, this.position);
  }

  next(): string {
    return this.words[this.position++] ?? '';
  }

  /** Consumes these words if they come next. */
  take(...expected: string[]): boolean {
    if (!expected.every((word, ahead) => this.peek(ahead) === word)) return false;
    this.position += expected.length;
    return true;
  }

  since(start: number): string {
    return this.words.slice(start, this.position).join(' ');
  }

  /** Consumes one word, or all of a `{ ... }`. */
  skip(): void {
    let depth = 0;
    do {
      const word = this.next();
      if (word === '{') depth++;
      if (word === '}') depth--;
    } while (depth > 0 && !this.done);
  }

  /** Consumes `{ key : value, key }`. */
  elements(): Elements {
    const elements: Elements = new Map();
    this.next();
    while (!this.done && !this.take('}')) {
      const start = this.position;
      while (!this.done && this.peek() !== ',' && this.peek() !== '}') this.next();
      const [key = '', value = ''] = this.since(start).split(' : ');
      elements.set(key, value);
      this.take(',');
    }
    return elements;
  }
}
