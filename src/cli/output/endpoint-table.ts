// The table of the `endpoints` subcommand.
import Table from 'cli-table3';
import stringWidth from 'string-width';
import { groupBy } from '../../base/util.ts';
import type { EndpointRow } from '../../run/contract/report.ts';
import { clip, paint, plainText, type Style, type Terminal } from './terminal.ts';

interface TableLine {
  cells: string[];
  /** For the cell that tells how the row fares. */
  style?: Style;
}

const GAP = 2;
const NARROWEST_REASON = 24;
/** cli-table3 needs 20 s of processor time for 100,000 rows, so a longer table than this is padded by hand. */
const MAX_LAID_OUT = 100;
const BORDERS =
  'top top-mid top-left top-right bottom bottom-mid bottom-left bottom-right left left-mid mid mid-mid right right-mid middle';
const NO_BORDERS = Object.fromEntries(BORDERS.split(' ').map((part) => [part, '']));

const widthOf = (text: string): number => (/^[ -~]*$/.test(text) ? text.length : stringWidth(text));

function layOut(rows: string[][], colWidths: number[]): string[] {
  if (rows.length > MAX_LAID_OUT) {
    return rows.map((row) => row.map((cell, at) => cell + ' '.repeat((colWidths[at] ?? 0) - widthOf(cell))).join(''));
  }
  const style = { head: [], border: [], compact: true, 'padding-left': 0, 'padding-right': GAP };
  const table = new Table({ chars: NO_BORDERS, colWidths, style });
  table.push(...rows);
  return table.toString().split('\n');
}

/** The last column stays out of the table, so that one long reason does not pad every row. */
function draw(head: string[], lines: TableLine[], statusColumn: number, terminal: Terminal, room: number): string {
  const last = head.length - 1;
  const cellsOf = ({ cells, style }: TableLine): string[] =>
    cells
      .slice(0, last)
      .map((cell, at) => (style && at === statusColumn ? paint(terminal, style, plainText(cell)) : plainText(cell)));
  const all = [{ cells: head }, ...lines];
  const rows = all.map(cellsOf);
  const widths = head
    .slice(0, last)
    .map((_, at) => rows.reduce((most, row) => Math.max(most, widthOf(row[at] ?? '')), 0) + GAP);
  const left = Math.max(NARROWEST_REASON, room - widths.reduce((sum, width) => sum + width, 0));
  const [heading = '', ...body] = layOut(rows, widths).map((text, at) => {
    const reason = plainText(all[at]?.cells[last] ?? '');
    return `${text}${reason.length * 2 <= left ? reason : clip(reason, left)}`.trimEnd();
  });
  return `${paint(terminal, 'bold', heading)}\n${body.join('\n')}\n`;
}

function portCell({ name, port, protocol }: EndpointRow): string {
  return `${name ? `${name} ` : ''}${port}/${protocol}`;
}

function styleOf({ usable, ready, total }: EndpointRow): Style | undefined {
  return !usable ? 'red' : ready < total ? 'yellow' : undefined;
}

/** The families of a port share a line while they fare alike. */
function summaryLines(rows: EndpointRow[]): TableLine[] {
  return [...groupBy(rows, (row) => `${row.service} ${portCell(row)}`).values()].flatMap((families) => {
    const cellsOf = ({ ready, total, reasons }: EndpointRow): string[] => [`${ready}/${total}`, reasons.join(', ')];
    const alike = new Set(families.map((row) => cellsOf(row).join())).size === 1;
    return families.slice(0, alike ? 1 : undefined).map((row) => ({
      cells: [row.service, alike ? portCell(row) : `${portCell(row)} ${row.family}`, ...cellsOf(row)],
      style: styleOf(row),
    }));
  });
}

function endpointLines(row: EndpointRow): TableLine[] {
  const port = [row.service, portCell(row)];
  if (row.endpoints.length === 0)
    return [{ cells: [...port, '-', 'none', '-', '-', row.reasons.join(', ')], style: 'red' }];
  return row.endpoints.map(({ address = '-', state, pod = '-', node = '-', reason = '' }) => ({
    cells: [...port, address, state, pod, node, reason],
    style: state === 'ready' ? undefined : styleOf(row),
  }));
}

export function renderEndpointTable(rows: EndpointRow[], terminal: Terminal, wide: boolean): string {
  if (rows.length === 0) return '';
  if (!wide) return draw(['SERVICE', 'PORT', 'READY', 'REASON'], summaryLines(rows), 2, terminal, terminal.width);
  return draw(
    ['SERVICE', 'PORT', 'ENDPOINT', 'STATE', 'POD', 'NODE', 'REASON'],
    rows.flatMap(endpointLines),
    3,
    terminal,
    Infinity,
  );
}
