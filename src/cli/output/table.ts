// Aligned columns without borders, as kubectl prints them.
import Table from 'cli-table3';
import { widthOf } from './terminal.ts';

const GAP = 2;
/** The time that cli-table3 takes grows with the square of a table's rows, so long tables are laid out in parts. */
const ROWS_AT_ONCE = 20;
const BORDERS =
  'top top-mid top-left top-right bottom bottom-mid bottom-left bottom-right left left-mid mid mid-mid right right-mid middle';
const chars = Object.fromEntries(BORDERS.split(' ').map((part) => [part, '']));

/** One line for each row, padded to the table's width. Cells may be painted, and must hold no line break. */
export function tableLines(rows: string[][]): string[] {
  const colWidths = (rows[0] ?? []).map(
    (_, column) => rows.reduce((widest, row) => Math.max(widest, widthOf(row[column] ?? '')), 0) + GAP,
  );
  const style = { head: [], border: [], compact: true, 'padding-left': 0, 'padding-right': GAP };
  const lines: string[] = [];
  for (let start = 0; start < rows.length; start += ROWS_AT_ONCE) {
    const table = new Table({ chars, colWidths, style });
    table.push(...rows.slice(start, start + ROWS_AT_ONCE));
    lines.push(...table.toString().split('\n'));
  }
  return lines;
}
