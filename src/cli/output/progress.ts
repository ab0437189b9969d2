import type { NodePhase, ProgressListener } from '../../run/types.ts';
import { terminalOf } from './terminal.ts';

export interface Progress {
  listener: ProgressListener;
  /** Erases what was drawn. Call it before printing anything else. */
  stop(): void;
}

/** A run that ends within one frame shows nothing, and never pays for loading ink. */
const FRAME_MS = 200;
const ERASE_DOWN = '\x1b[J';

/** Draws nothing until a node is heard of, since until then a credential plugin may be prompting on the terminal. */
export function showProgress({ stderr, env }: { stderr: NodeJS.WriteStream; env: NodeJS.ProcessEnv }): Progress {
  const phases = new Map<string, NodePhase>();
  const started = Date.now();
  let timer: NodeJS.Timeout | undefined;
  let stopped = !terminalOf(stderr, env).colour;
  let drawn = false;

  const draw = async (): Promise<void> => {
    const { progressFrame } = await import('./progress-view.tsx');
    if (stopped) return;
    const frame = progressFrame(phases, Date.now() - started, {
      ...terminalOf(stderr, env),
      height: stderr.rows || 24,
    });
    // The cursor rests at the frame's top, so that erasing works after a resize and never takes others' lines.
    stderr.write(`\r${ERASE_DOWN}${frame}\n\x1b[${frame.split('\n').length}A`);
    drawn = true;
  };

  return {
    listener(node, phase): void {
      if (stopped) return;
      phases.set(node, phase);
      timer ??= setInterval(draw, FRAME_MS).unref();
    },
    stop(): void {
      if (drawn && !stopped) stderr.write(`\r${ERASE_DOWN}`);
      stopped = true;
      clearInterval(timer);
    },
  };
}
