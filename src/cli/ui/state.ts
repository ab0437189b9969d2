// Where the user is in the full-screen view, and what each key does.
import { type Cell, type Grid, WHOLE } from './grid.ts';

export const TABS = ['findings', 'rules', 'flows', 'trace'] as const;
export type Tab = (typeof TABS)[number];

export interface UiState {
  /** By name, so that it stays on its Service when a refresh reorders the rows. */
  cursor: Cell;
  filter: string;
  typing: boolean;
  onlyFindings: boolean;
  /** Set while a cell is open. */
  tab?: Tab;
  scroll: number;
  help: boolean;
}

/** As node:readline reports it. */
export interface Key {
  name?: string;
  sequence?: string;
  ctrl?: boolean;
  shift?: boolean;
}

/** What a key acts on. */
export interface Surface {
  grid: Grid;
  pageRows: number;
  lastScroll: number;
}

export const INITIAL_STATE: UiState = {
  cursor: { service: WHOLE, node: WHOLE },
  filter: '',
  typing: false,
  onlyFindings: false,
  scroll: 0,
  help: false,
};

const clamp = (value: number, most: number): number => Math.max(0, Math.min(most, value));

/** The cursor, or the first row and column in place of those that the grid no longer has. */
export function cursorIn({ services, nodes }: Grid, { service, node }: Cell): Cell {
  return {
    service: services.includes(service) ? service : (services[1] ?? WHOLE),
    node: nodes.includes(node) ? node : (nodes[1] ?? WHOLE),
  };
}

/** On what the report leads with, or else on the first Service and node. */
export function firstCursor({ report, services, nodes }: Grid): Cell {
  const lead = report.findings.find(({ accepted }) => !accepted);
  if (!lead) return { service: services[1] ?? WHOLE, node: nodes[1] ?? WHOLE };
  const effect = report.findings.find(({ causedBy, services }) => causedBy === lead.id && services.length > 0);
  return { service: lead.services[0] ?? effect?.services[0] ?? WHOLE, node: lead.nodes[0] ?? WHOLE };
}

const nameOf = ({ name, sequence = '' }: Key): string => (/^[!-~]$/.test(sequence) ? sequence : (name ?? ''));

function rowsMoved(key: string, pageRows: number): number {
  const moves: Record<string, number> = {
    up: -1,
    k: -1,
    down: 1,
    j: 1,
    pageup: -pageRows,
    pagedown: pageRows,
    space: pageRows,
    home: -Infinity,
    g: -Infinity,
    end: Infinity,
    G: Infinity,
  };
  return moves[key] ?? 0;
}

function columnsMoved(key: string): number {
  const moves: Record<string, number> = { left: -1, h: -1, right: 1, l: 1, 0: -Infinity, $: Infinity };
  return moves[key] ?? 0;
}

function pressWhileTyping(state: UiState, key: Key): UiState {
  const withFilter = (filter: string): UiState => ({ ...state, filter });
  if (key.name === 'return' || key.name === 'enter') return { ...state, typing: false };
  if (key.name === 'escape') return { ...withFilter(''), typing: false };
  if (key.name === 'backspace') return withFilter(state.filter.slice(0, -1));
  if (key.ctrl && key.name === 'u') return withFilter('');
  return /^[ -~]$/.test(key.sequence ?? '') ? withFilter(state.filter + key.sequence) : state;
}

function pressInCell(state: UiState, tab: Tab, key: Key, { pageRows, lastScroll }: Surface): UiState {
  const name = nameOf(key);
  if (['escape', 'backspace', 'q'].includes(name)) return { ...state, tab: undefined };
  const turn = name === 'tab' ? (key.shift ? -1 : 1) : Math.sign(columnsMoved(name));
  const next = TABS[Number(name) - 1] ?? TABS.at((TABS.indexOf(tab) + turn) % TABS.length);
  if (next !== tab) return { ...state, tab: next, scroll: 0 };
  const moved = rowsMoved(name, pageRows);
  // The end stays in view when a resize or a refresh moves it.
  if (moved === Infinity) return { ...state, scroll: moved };
  return { ...state, scroll: clamp(Math.min(state.scroll, lastScroll) + moved, lastScroll) };
}

function pressInGrid(state: UiState, key: Key, { grid, pageRows }: Surface): UiState | 'quit' {
  const name = nameOf(key);
  const cursor = cursorIn(grid, state.cursor);
  if (name === 'q') return 'quit';
  if (name === '/') return { ...state, typing: true };
  if (name === 'p') return { ...state, onlyFindings: !state.onlyFindings };
  if (name === 'escape') return { ...state, cursor, filter: '', onlyFindings: false };
  const tab = name === 'return' || name === 'enter' ? 'findings' : TABS[Number(name) - 1];
  if (tab) return { ...state, cursor, tab, scroll: 0 };
  const moved = (names: string[], from: string, by: number): string =>
    names[clamp(names.indexOf(from) + by, names.length - 1)] ?? WHOLE;
  return {
    ...state,
    cursor: {
      service: moved(grid.services, cursor.service, rowsMoved(name, pageRows)),
      node: moved(grid.nodes, cursor.node, columnsMoved(name)),
    },
  };
}

export function press(state: UiState, key: Key, surface: Surface): UiState | 'quit' {
  if (state.help) return { ...state, help: false };
  if (state.typing) return pressWhileTyping(state, key);
  if (key.sequence === '?') return { ...state, help: true };
  return state.tab ? pressInCell(state, state.tab, key, surface) : pressInGrid(state, key, surface);
}
