// The tabs of an open cell, as rows of text.
import wrapAnsi from 'wrap-ansi';
import type { ServiceFlow } from '../../analysis/service-flows.ts';
import type { RulePair } from '../../dataplane/kube-proxy/expect/rule-pairs.ts';
import { tableLines } from '../output/table.ts';
import { fitted, paint, plainText, type Terminal, wrapText } from '../output/terminal.ts';
import { briefRule, findingInFull, prose } from '../output/text-finding.ts';
import type { Cell, Grid } from './grid.ts';
import type { Tab } from './state.ts';

/** What one reading of a node holds for a cell. Each part is worked out when its tab is opened. */
export interface CellEvidence {
  rules(): { remark?: string; pairs: RulePair[] };
  flows(): { remark?: string; rows: ServiceFlow[] };
  /** Safe to print, and painted. */
  trace(terminal: Terminal): string[];
}

export interface Row {
  text: string;
  /** The terminal wraps it into the next row, so that the two are copied as one line. */
  continues?: boolean;
}

/** More would take longer to lay out than anyone would scroll. */
const MAX_ITEMS = 2000;

function limited<Item>(items: Item[], draw: (item: Item) => string[], command: string): string[] {
  const rows = items.slice(0, MAX_ITEMS).flatMap(draw);
  const left = items.length - MAX_ITEMS;
  return left > 0 ? [...rows, `… and ${left} more. kubectl proxy-doctor ${command} prints them.`] : rows;
}

function findingLines(grid: Grid, cell: Cell, screen: Terminal): string[] {
  const options = { ...screen, wide: false, proofRows: Infinity };
  const gaps = grid
    .gapsAt(cell)
    .flatMap(({ check, state, reason }) => prose(`${check} ${state.replace('-', ' ')}: ${reason}`, options, '', '  '));
  const findings = grid.findingsAt(cell);
  const nothing = grid.stateAt(cell) === 'unread' ? 'No finding, but this was not fully read.' : 'No finding.';
  return [
    ...(findings.length === 0 ? [nothing, ''] : []),
    ...limited(findings, (finding) => [...findingInFull(finding, options), ''], 'diagnose -o wide'),
    ...gaps,
  ];
}

function pairLines(pair: RulePair, screen: Terminal): string[] {
  if ('heading' in pair) return [paint(screen, 'bold', plainText(pair.heading))];
  const half = Math.floor((screen.width - 4) / 2);
  const { same } = pair;
  const shorten =
    same || briefRule(pair.expected) !== briefRule(pair.actual) ? briefRule : (text: string): string => text;
  const side = (text: string | undefined, sign: string): string[] =>
    text === undefined
      ? []
      : wrapAnsi(plainText(shorten(text)), Math.max(8, half - 4), { hard: true })
          .split('\n')
          .map((line, at) => `${same ? ' ' : sign} ${at === 0 ? '' : '  '}${line}`);
  const left = side(pair.expected, '-');
  const right = side(pair.actual, '+');
  return Array.from({ length: Math.max(left.length, right.length) }, (_, at) =>
    [
      paint(screen, same ? [] : 'red', fitted(left[at] ?? '', half)),
      paint(screen, 'dim', '│'),
      paint(screen, same ? [] : 'green', right[at] ?? ''),
    ].join(' '),
  );
}

function flowLines(rows: ServiceFlow[], screen: Terminal): string[] {
  if (rows.length === 0) return [];
  const titles = ['CLIENT', 'TO', 'BACKEND', 'BACKEND STATE'];
  const cells = rows
    .slice(0, MAX_ITEMS)
    .map(({ source, destination, backend, standing }) => [source, destination, backend, standing]);
  const lines = tableLines([titles, ...cells].map((row) => row.map(plainText)));
  const [heading = '', ...body] = lines.map((line) => line.trimEnd());
  return [
    paint(screen, 'dim', heading),
    ...body.map((line, at) => paint(screen, rows[at]?.stale ? 'red' : [], line)),
    ...(rows.length > MAX_ITEMS ? [`… and ${rows.length - MAX_ITEMS} more.`] : []),
  ];
}

function evidenceLines(tab: Exclude<Tab, 'findings'>, evidence: CellEvidence, screen: Terminal): string[] {
  const remarkLines = (remark?: string): string[] => (remark ? [...wrapText(plainText(remark), screen.width), ''] : []);
  if (tab === 'trace') return evidence.trace(screen);
  if (tab === 'flows') {
    const { remark, rows } = evidence.flows();
    return [...remarkLines(remark), ...flowLines(rows, screen)];
  }
  const { remark, pairs } = evidence.rules();
  const titles = `${fitted('EXPECTED (- is missing)', Math.floor((screen.width - 4) / 2))} │ ACTUAL (+ is not expected)`;
  return [
    ...remarkLines(remark),
    ...(pairs.length > 0 ? [paint(screen, 'dim', titles)] : []),
    ...limited(pairs, (pair) => pairLines(pair, screen), 'diff'),
  ];
}

function softWrapped(line: string, width: number): Row[] {
  if (line.length <= width) return [{ text: line }];
  const parts = wrapAnsi(line, width, { hard: true, wordWrap: false, trim: false }).split('\n');
  return parts.map((text, at) => ({ text, continues: at < parts.length - 1 }));
}

/** A string in place of the evidence says why there is none yet. */
export function cellRows(tab: Tab, grid: Grid, cell: Cell, evidence: CellEvidence | string, screen: Terminal): Row[] {
  let lines: string[];
  if (tab === 'findings') lines = findingLines(grid, cell, screen);
  else if (typeof evidence === 'string') lines = wrapText(plainText(evidence), screen.width);
  else lines = evidenceLines(tab, evidence, screen);
  return lines.flatMap((line) => softWrapped(line, screen.width));
}
