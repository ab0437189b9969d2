// Aligned columns without borders, as kubectl prints them.
import Table from 'cli-table3';

const GAP = 2;
const BORDERS =
  'top top-mid top-left top-right bottom bottom-mid bottom-left bottom-right left left-mid mid mid-mid right right-mid middle';
const chars = Object.fromEntries(BORDERS.split(' ').map((part) => [part, '']));

/** One line for each row, padded to the table's width. Cells may be painted, and must hold no line break. */
export function tableLines(rows: string[][]): string[] {
  const table = new Table({ chars, style: { head: [], border: [], 'padding-left': 0, 'padding-right': GAP } });
  // cli-table3's cost grows with the square of its rows, so each column goes in as one cell of many lines.
  table.push((rows[0] ?? []).map((_, column) => rows.map((row) => row[column] ?? '').join('\n')));
  return rows.length > 0 ? table.toString().split('\n') : [];
}
