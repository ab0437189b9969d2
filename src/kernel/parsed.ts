/** Why a dump cannot be taken as whole. */
export interface ParseProblem {
  /** Counts from 0, in the lines that the parser was given. */
  line: number;
  code: 'truncated' | 'filtered' | 'unreadable' | 'not-numeric' | 'ambiguous' | 'tool-missing';
  cause: string;
}

/** Whatever could be read, and the first flaw. Parsers skip empty lines, and never throw. */
export interface Parsed<Value> {
  value: Value;
  flaw?: ParseProblem | undefined;
}

export type Lines = readonly string[];

export function lastTextLine(lines: Lines): number {
  return Math.max(
    0,
    lines.findLastIndex((line) => line !== ''),
  );
}

/** A line that cannot be read was cut off if it is the last one. */
export function badLine(lines: Lines, line: number, expected: string): ParseProblem {
  return line === lastTextLine(lines)
    ? { line, code: 'truncated', cause: `the last line is not ${expected}, so the output seems cut` }
    : { line, code: 'unreadable', cause: `the line is not ${expected}` };
}

export function wordsOf(line: string): string[] {
  const text = line.trim();
  return text.includes('  ') || text.includes('\t') ? text.split(/\s+/) : text.split(' ');
}
