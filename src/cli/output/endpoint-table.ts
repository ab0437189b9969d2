// The table of the `endpoints` subcommand.
import { groupBy } from '../../base/util.ts';
import type { EndpointRow } from '../../run/contract/report.ts';
import { tableLines } from './table.ts';
import { clip, paint, plainText, type Style, type Terminal, widthOf } from './terminal.ts';

interface TableLine {
  cells: string[];
  /** For the cell that tells how the row fares. */
  style?: Style;
}

const NARROWEST_REASON = 24;

/** The last column stays out of the table, so that one long reason does not pad every row. */
function draw(head: string[], lines: TableLine[], statusColumn: number, terminal: Terminal, room: number): string {
  const last = head.length - 1;
  const cellsOf = ({ cells, style }: TableLine): string[] =>
    cells
      .slice(0, last)
      .map((cell, at) => (style && at === statusColumn ? paint(terminal, style, plainText(cell)) : plainText(cell)));
  const all = [{ cells: head }, ...lines];
  const rows = tableLines(all.map(cellsOf));
  const left = Math.max(NARROWEST_REASON, room - widthOf(rows[0] ?? ''));
  const [heading = '', ...body] = rows.map((text, at) => {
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
