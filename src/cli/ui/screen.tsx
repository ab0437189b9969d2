// Owns the terminal while the full-screen view is up.
import { emitKeypressEvents } from 'node:readline';
import { renderToString, Text } from 'ink';
import { widthOf } from '../output/terminal.ts';
import type { Row } from './cell-rows.ts';
import type { Key } from './state.ts';

export interface Frame {
  top: string[];
  body: Row[];
  bottom: string[];
}

export interface Screen {
  draw(frame: Frame, size: { width: number; height: number }): void;
  close(): void;
}

interface Handlers {
  key(key: Key): void;
  redraw(): void;
}

const ENTER = '\x1b[?1049h\x1b[?25l';
const LEAVE = '\x1b[0m\x1b[?25h\x1b[?1049l';
/** A lone Escape is told from the start of an arrow key by this much silence. */
const ESCAPE_MS = 50;

function truncated(line: string, columns: number): string {
  return renderToString(<Text wrap="truncate">{line}</Text>, { columns });
}

/** Only what overflows goes through ink, since laying out a whole frame would cost most of a key press. */
function rowsOf({ top, body, bottom }: Frame, width: number, height: number): Row[] {
  const bar = (lines: string[]): Row[] =>
    lines.map((line) => ({ text: widthOf(line) <= width ? line : truncated(line, width) }));
  const room = Math.max(0, height - top.length - bottom.length);
  const middle = Array.from({ length: room }, (_, at) => body[at] ?? { text: '' });
  return [...bar(top), ...middle, ...bar(bottom)].slice(0, height);
}

/**
 * ink's own `render` is not used: it draws nothing where CI is set, and for a frame as tall as the terminal it clears
 * the scrollback too.
 */
export function openScreen(
  { stdin, stdout }: { stdin: NodeJS.ReadStream; stdout: NodeJS.WriteStream },
  handlers: Handlers,
): Screen {
  let open = true;
  const take = (): void => {
    stdin.setRawMode(true);
    stdout.write(ENTER);
  };
  const giveBack = (): void => {
    stdout.write(LEAVE);
    stdin.setRawMode(false);
  };
  const onKey = (_text: string | undefined, key: Key): void => {
    // Raw mode delivers these two as keys, so pass them on as the terminal would have.
    if (key.ctrl && key.name === 'c') process.emit('SIGINT', 'SIGINT');
    else if (key.ctrl && key.name === 'z' && process.platform !== 'win32') {
      giveBack();
      process.kill(0, 'SIGTSTP');
      take();
      handlers.redraw();
    } else handlers.key(key);
  };
  const close = (): void => {
    if (!open) return;
    open = false;
    process.off('exit', close);
    stdout.off('resize', handlers.redraw);
    stdin.off('keypress', onKey).pause();
    giveBack();
  };

  // After a hang-up the terminal refuses everything, and the debug pods must still be removed.
  stdin.on('error', () => {});
  emitKeypressEvents(stdin, { escapeCodeTimeout: ESCAPE_MS } as never);
  take();
  stdin.on('keypress', onKey).resume();
  stdout.on('resize', handlers.redraw);
  process.on('exit', close);
  return {
    close,
    draw(frame, { width, height }): void {
      if (!open) return;
      const rows = rowsOf(frame, width, height).map(({ text, continues }, at) => {
        const full = widthOf(text) >= width;
        if (continues && full) return text;
        return text + (full ? '' : '\x1b[K') + (at < height - 1 ? '\r\n' : '');
      });
      stdout.write(`\x1b[H${rows.join('')}`);
    },
  };
}
