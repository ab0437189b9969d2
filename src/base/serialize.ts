// JSON and YAML for any result. Characters that a terminal would act on are written as escapes, so nothing is lost.
import { Document, Scalar, visit } from 'yaml';

export const DATA_FORMATS = ['json', 'yaml'] as const;
export type DataFormat = (typeof DATA_FORMATS)[number];

/** Both libraries escape the C0 controls, but leave these. */
const UNSAFE = /[\u007f-\u009f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\ufffe\uffff]/g;

function escapeUnsafe(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

export function isDataFormat(format: string): format is DataFormat {
  return format === 'json' || format === 'yaml';
}

export function renderData(value: unknown, format: DataFormat): string {
  if (format === 'json') return `${escapeUnsafe(JSON.stringify(value, null, 2))}\n`;
  // Many readers follow YAML 1.1, where a bare `no` or `10:53` is no string.
  const document = new Document(value, { aliasDuplicateObjects: false, compat: 'yaml-1.1' });
  visit(document, {
    Scalar(_key, node) {
      if (typeof node.value === 'string' && /[^ -~]|^=$/.test(node.value)) node.type = Scalar.QUOTE_DOUBLE;
    },
  });
  return escapeUnsafe(document.toString({ lineWidth: 0, doubleQuotedAsJSON: true }));
}

/** One value on one line, for streams. */
export function renderJsonLine(value: unknown): string {
  return `${escapeUnsafe(JSON.stringify(value))}\n`;
}
