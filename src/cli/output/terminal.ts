import { stripVTControlCharacters } from 'node:util';
import stringWidth from 'string-width';

export interface Terminal {
  colour: boolean;
  width: number;
  /** Known only for a terminal. */
  height?: number;
}

const DEFAULT_WIDTH = 80;
const NARROWEST = 40;

const STYLES = {
  bold: [1, 22],
  dim: [2, 22],
  inverse: [7, 27],
  red: [31, 39],
  green: [32, 39],
  yellow: [33, 39],
  cyan: [36, 39],
} as const;

export type Style = keyof typeof STYLES;

/** Controls, the format characters that reorder or hide text, and Unicode's own line breaks. */
const UNSAFE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Makes one line of untrusted text safe to print: a tab becomes a space, and any other control is spelled out. */
export function plainText(text: string): string {
  return text.replace(UNSAFE, (character) => {
    if (character === '\t') return ' ';
    if (character === '\n') return '\\n';
    const code = character.codePointAt(0) as number;
    return code < 0x100 ? `\\x${code.toString(16).padStart(2, '0')}` : `\\u{${code.toString(16)}}`;
  });
}

/** Whether the stream can be redrawn in place. */
export function isInteractive(stream: { isTTY?: boolean }, env: Record<string, string | undefined>): boolean {
  return stream.isTTY === true && env.TERM !== 'dumb';
}

export function terminalOf(
  stream: { isTTY?: boolean; columns?: number; rows?: number },
  env: Record<string, string | undefined>,
): Terminal {
  const stated = /^\d{1,4}$/.test(env.COLUMNS ?? '') ? Number(env.COLUMNS) : 0;
  return {
    colour: isInteractive(stream, env) && !env.NO_COLOR,
    width: Math.max(NARROWEST, stream.columns || stated || DEFAULT_WIDTH),
    height: stream.rows || undefined,
  };
}

/** `paint(terminal, 'red', text)`. Pass the text through `plainText` first. */
export function paint({ colour }: Pick<Terminal, 'colour'>, style: Style | Style[], text: string): string {
  if (!colour || text === '') return text;
  return [style].flat().reduce((inner, name) => `\x1b[${STYLES[name][0]}m${inner}\x1b[${STYLES[name][1]}m`, text);
}

/** Columns on screen. Splitting into graphemes is slow, and ASCII and our own marks and lines do not need it. */
export function widthOf(text: string): number {
  const bare = text.includes('\x1b') ? stripVTControlCharacters(text) : text;
  return /^[ -~·…→─-╿]*$/.test(bare) ? bare.length : stringWidth(bare);
}

/** Breaks at spaces only, so that a name or an address can still be copied and searched for. */
export function wrapText(text: string, width: number, indent = '', hanging = indent): string[] {
  const [first = '', ...words] = text.split(' ');
  const lines = [indent + first];
  let used = widthOf(indent + first);
  for (const word of words) {
    const size = widthOf(word);
    if (used + 1 + size <= width) {
      lines[lines.length - 1] += ` ${word}`;
      used += 1 + size;
    } else if (word !== '') {
      lines.push(hanging + word);
      used = widthOf(hanging) + size;
    }
  }
  return lines;
}

/** Cuts unpainted text to a number of columns, ending it with an ellipsis. */
export function clip(text: string, width: number): string {
  if (text.length <= width * 4 && widthOf(text) <= width) return text;
  let kept = '';
  let used = 0;
  for (const character of text.slice(0, width * 4)) {
    used += character <= '~' ? 1 : widthOf(character);
    if (used >= width) break;
    kept += character;
  }
  return width > 0 ? `${kept}…` : '';
}

/** Cuts or pads unpainted text to exactly this many columns. */
export function fitted(text: string, width: number): string {
  const clipped = clip(text, width);
  return clipped + ' '.repeat(Math.max(0, width - widthOf(clipped)));
}
