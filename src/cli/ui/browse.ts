// Joins the keys, the refreshes and the screen.
import { DoctorError, messageOf } from '../../base/errors.ts';
import type { Baseline } from '../../run/baseline.ts';
import type { OpenedEvidence } from '../evidence.ts';
import type { Io } from '../io.ts';
import { showProgress } from '../output/progress.ts';
import { terminalOf } from '../output/terminal.ts';
import { clockTime } from '../output/text-watch.ts';
import { cellEvidence } from './cell-evidence.ts';
import type { CellEvidence } from './cell-rows.ts';
import { type Cell, outdated, WHOLE } from './grid.ts';
import { diagnoseRound, type Round } from './rounds.ts';
import { openScreen } from './screen.tsx';
import { firstCursor, INITIAL_STATE, type Key, press, type UiState } from './state.ts';
import { createView, type Size } from './view.ts';

export interface BrowseOptions {
  /** Names the saved evidence. */
  origin: string | undefined;
  baseline: Baseline | undefined;
  intervalMs: number;
}

/** Checking a large node holds up the keys, so a refresh that is due waits for a pause in typing. */
const TYPING_PAUSE_MS = 1500;

class Browser {
  readonly #evidence: OpenedEvidence;
  readonly #options: BrowseOptions;
  readonly #io: Io;
  readonly #end: (error?: unknown) => void;
  readonly #view = createView();
  readonly #screen;
  #round: Round;
  #state: UiState;
  #refreshing = false;
  #failure: string | undefined;
  #lastKey = 0;
  #timer: NodeJS.Timeout | undefined;
  #drawing: NodeJS.Immediate | undefined;
  #closed = false;
  #reading: { round: Round; node: string; cells: Promise<(service: string) => CellEvidence> } | undefined;
  #opened: { round: Round; cell: Cell; evidence: CellEvidence | string } | undefined;

  constructor(evidence: OpenedEvidence, first: Round, options: BrowseOptions, io: Io, end: (error?: unknown) => void) {
    this.#evidence = evidence;
    this.#options = options;
    this.#io = io;
    this.#end = end;
    this.#round = first;
    this.#state = { ...INITIAL_STATE, cursor: firstCursor(first.grid) };
    this.#screen = openScreen(io, { key: (key) => this.#press(key), redraw: () => this.#redraw() });
    this.#redraw();
    if (evidence.live) this.#refreshIn(options.intervalMs);
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
    clearImmediate(this.#drawing);
    this.#screen.close();
  }

  #size(): Size {
    const { stdout, env } = this.#io;
    return { colour: terminalOf(stdout, env).colour, width: stdout.columns || 80, height: stdout.rows || 24 };
  }

  #freshness(): string {
    const { live } = this.#evidence;
    if (!live) return `Saved evidence: ${this.#options.origin}`;
    const read = `read at ${clockTime(this.#round.time)}`;
    if (this.#failure) return `OUT OF DATE, ${read}: ${this.#failure}`;
    return `Live: ${live.context ?? 'this cluster'}, ${read}${this.#refreshing ? '; reading again…' : ''}`;
  }

  #render(): ReturnType<ReturnType<typeof createView>> {
    const results = {
      grid: this.#round.grid,
      freshness: this.#freshness(),
      live: this.#evidence.live !== undefined,
      evidenceAt: (cell: Cell) => this.#evidenceAt(cell),
    };
    return this.#view(this.#state, results, this.#size());
  }

  /** However many keys arrive together, they cost one frame. */
  #redraw(): void {
    if (this.#closed) return;
    this.#drawing ??= setImmediate(() => {
      this.#drawing = undefined;
      this.#screen.draw(this.#render().frame, this.#size());
    });
  }

  #press(key: Key): void {
    this.#lastKey = Date.now();
    const { typing, help } = this.#state;
    if (key.sequence === 'r' && !typing && !help && this.#evidence.live) this.#refresh();
    const next = press(this.#state, key, this.#render().surface);
    if (next === 'quit') this.#end();
    else this.#state = next;
    this.#redraw();
  }

  #refreshIn(delayMs: number): void {
    if (this.#closed) return;
    this.#timer = setTimeout(() => {
      const wait = this.#lastKey + TYPING_PAUSE_MS - Date.now();
      if (wait > 0) this.#refreshIn(wait);
      else this.#refresh();
    }, delayMs);
  }

  async #refresh(): Promise<void> {
    if (this.#refreshing) return;
    clearTimeout(this.#timer);
    this.#refreshing = true;
    this.#redraw();
    try {
      this.#round = await diagnoseRound(this.#evidence, this.#options.baseline);
      this.#failure = undefined;
    } catch (error) {
      if (!(error instanceof DoctorError)) return this.#end(error);
      this.#failure = error.message;
      this.#round = { ...this.#round, grid: outdated(this.#round.grid, error) };
    }
    this.#refreshing = false;
    this.#redraw();
    this.#refreshIn(this.#options.intervalMs);
  }

  /** While a newer reading of the same cell is on its way, the older stays on screen. */
  #evidenceAt(cell: Cell): CellEvidence | string {
    if (cell.node === WHOLE)
      return "Rules, flows and traces are a node's. Go back, and open a cell in a node's column.";
    const round = this.#round;
    const same = this.#opened?.cell.node === cell.node && this.#opened.cell.service === cell.service;
    if (this.#opened && same && this.#opened.round === round) return this.#opened.evidence;
    const opened = { round, cell, evidence: (same && this.#opened?.evidence) || `Reading ${cell.node}…` };
    this.#opened = opened;
    if (this.#reading?.round !== round || this.#reading.node !== cell.node) {
      const cells = round.read(cell.node).then((context) => (service: string) => cellEvidence(context, service));
      this.#reading = { round, node: cell.node, cells };
    }
    this.#reading.cells
      .then(
        (cells) => cells(cell.service),
        (error) => `${cell.node} could not be read: ${messageOf(error)}`,
      )
      .then((evidence) => {
        opened.evidence = evidence;
        this.#redraw();
      });
    return opened.evidence;
  }
}

/** Resolves when the user quits, and rejects on a signal. Either way the terminal is as it was. */
export async function browse(evidence: OpenedEvidence, options: BrowseOptions, io: Io): Promise<void> {
  // The first round comes before the screen, so that a mistyped name is an ordinary error.
  const progress = showProgress(io);
  const first = await diagnoseRound(evidence, options.baseline, progress.listener).finally(progress.stop);
  io.signal.throwIfAborted();
  await new Promise<void>((resolve, reject) => {
    const browser = new Browser(evidence, first, options, io, (error) => end(error));
    const end = (error?: unknown): void => {
      browser.close();
      if (error) reject(error);
      else resolve();
    };
    io.signal.addEventListener('abort', () => end(io.signal.reason), { once: true });
  });
}
