// Puts the state and the latest results together into a frame.
import { paint, plainText, type Terminal } from '../output/terminal.ts';
import { verdictLine } from '../output/text.ts';
import { type CellEvidence, cellRows, type Row } from './cell-rows.ts';
import { CELL_STATES, type Cell, filterGrid, type Grid } from './grid.ts';
import { type Corner, cellLabel, gridRows, legend, MARKS, previewRows } from './grid-rows.ts';
import type { Frame } from './screen.tsx';
import { cursorIn, type Surface, TABS, type UiState } from './state.ts';

export interface Size extends Terminal {
  height: number;
}

export interface Results {
  grid: Grid;
  /** Where the results are from and how fresh, or why they could not be refreshed. */
  freshness: string;
  live: boolean;
  /** A string says why there is none. */
  evidenceAt(cell: Cell): CellEvidence | string;
}

const SMALLEST = { width: 40, height: 10 };

const KEYS = [
  ['arrows, h j k l', 'move; in a cell, scroll and change tab'],
  ['PgUp PgDn g G', 'a page up or down; first or last row'],
  ['0 $', 'first or last column'],
  ['Enter, 1 2 3 4', 'open the cell: findings, rules, flows, trace'],
  ['/', 'filter by Service, node or finding code'],
  ['p', 'only Services with findings'],
  ['r', 'read the cluster again now'],
  ['Esc', 'close the cell; clear the filter'],
  ['q', 'close the cell; quit'],
] as const;

/** Remembers its last answer, for as long as the arguments stay the same. */
function lastAnswer<Args extends unknown[], Value>(compute: (...args: Args) => Value): (...args: Args) => Value {
  let last: { args: Args; value: Value } | undefined;
  return (...args) => {
    if (!last || last.args.some((arg, at) => arg !== args[at])) last = { args, value: compute(...args) };
    return last.value;
  };
}

const asRows = (lines: string[]): Row[] => lines.map((text) => ({ text }));

function helpFrame(size: Size): Frame {
  const marks = CELL_STATES.map((state) => MARKS[state]);
  const lines = [
    ...KEYS.map(([keys, effect]) => `  ${paint(size, 'bold', keys.padEnd(17))}${effect}`),
    '',
    ...marks.map(({ mark, style, meaning }) => `  ${paint(size, style, mark)}  ${meaning}`),
  ];
  return { top: ['Keys and marks', '', ...lines].slice(0, size.height - 1), body: [], bottom: ['Any key goes back.'] };
}

function gridKeys(state: UiState, live: boolean, size: Size): string {
  if (state.typing) return `/${state.filter}▏ ${paint(size, 'dim', 'Service, node or code. Enter keeps, Esc clears')}`;
  const narrowed = [state.filter && `/${state.filter}`, state.onlyFindings && 'only findings'].filter(Boolean);
  const keys = `arrows move  Enter open  / filter  p only findings  ${live ? 'r refresh  ' : ''}? help  q quit`;
  return narrowed.length > 0
    ? `${paint(size, 'bold', `[${narrowed.join(', ')}]`)} ${paint(size, 'dim', 'Esc shows all  Enter open  ? help  q quit')}`
    : paint(size, 'dim', keys);
}

/** The view keeps what is costly to work out, and how far the grid is scrolled. */
export function createView(): (state: UiState, results: Results, size: Size) => { frame: Frame; surface: Surface } {
  const filtered = lastAnswer(filterGrid);
  const verdict = lastAnswer((grid: Grid, colour: boolean) => verdictLine(grid.report, { colour }));
  const tabRows = lastAnswer(
    (
      tab: (typeof TABS)[number],
      grid: Grid,
      cell: Cell,
      evidence: CellEvidence | string,
      width: number,
      colour: boolean,
    ) => cellRows(tab, grid, cell, evidence, { width, colour }),
  );
  let corner: Corner = { row: 0, column: 0 };

  return (state, results, size) => {
    const grid = filtered(results.grid, state.filter, state.onlyFindings);
    const surface = { grid, pageRows: 1, lastScroll: 0 };
    if (size.width < SMALLEST.width || size.height < SMALLEST.height) {
      return { surface, frame: { top: ['The window is too small.'], body: [], bottom: ['q quits.'] } };
    }
    if (state.help) return { surface, frame: helpFrame(size) };
    const top = [verdict(results.grid, size.colour), paint(size, 'dim', plainText(results.freshness))];

    if (state.tab) {
      const evidence = state.tab === 'findings' ? '' : results.evidenceAt(state.cursor);
      const rows = tabRows(state.tab, results.grid, state.cursor, evidence, size.width, size.colour);
      const pageRows = size.height - 5;
      const lastScroll = Math.max(0, rows.length - pageRows);
      const first = Math.min(state.scroll, lastScroll);
      const body = rows.slice(first, first + pageRows);
      const tabs = TABS.map((tab, at) =>
        tab === state.tab ? paint(size, ['bold', 'inverse'], `[${at + 1} ${tab}]`) : ` ${at + 1} ${tab} `,
      );
      const place = lastScroll > 0 ? `rows ${first + 1}-${first + body.length} of ${rows.length}  ` : '';
      return {
        surface: { grid, pageRows, lastScroll },
        frame: {
          top: [
            `${paint(size, 'bold', cellLabel(state.cursor))}: ${MARKS[grid.stateAt(state.cursor)].word}`,
            top[1] ?? '',
            tabs.join(' '),
            '─'.repeat(size.width),
          ],
          body: body.map((row, at) => (at === pageRows - 1 ? { text: row.text } : row)),
          bottom: [place + paint(size, 'dim', 'arrows scroll  Tab next tab  Esc back  ? help')],
        },
      };
    }

    const cursor = cursorIn(grid, state.cursor);
    const preview = previewRows(
      grid,
      cursor,
      size.height >= 20 ? Math.min(8, Math.floor(size.height / 5) + 1) : 3,
      size,
    );
    const bottom = [...preview, legend(size), gridKeys(state, results.live, size)];
    const height = size.height - top.length - bottom.length;
    const visible = gridRows(grid, cursor, corner, { ...size, height });
    corner = visible.corner;
    return { surface: { ...surface, pageRows: height - 2 }, frame: { top, body: asRows(visible.rows), bottom } };
  };
}
