import type { NodePhase, ProgressListener } from '../../run/types.ts';
import type { ProgressView } from './progress-view.tsx';
import { terminalOf } from './terminal.ts';

export interface Progress {
  listener: ProgressListener;
  /** Erases what was drawn. Call it before printing anything else. */
  stop(): void;
}

/** A run that ends within one frame shows nothing, and never pays for loading ink. */
const FRAME_MS = 200;

/** Draws nothing until a node is heard of, since until then a credential plugin may be prompting on the terminal. */
export function showProgress({ stderr, env }: { stderr: NodeJS.WriteStream; env: NodeJS.ProcessEnv }): Progress {
  const phases = new Map<string, NodePhase>();
  const started = Date.now();
  let timer: NodeJS.Timeout | undefined;
  // Where CI is set, ink would print the last frame and leave it there.
  let stopped = !terminalOf(stderr, env).colour || Boolean(env.CI || env.CONTINUOUS_INTEGRATION);
  let view: ProgressView | undefined;

  const draw = async (): Promise<void> => {
    const { openProgressView } = await import('./progress-view.tsx');
    if (stopped) return;
    view ??= openProgressView(stderr);
    const screen = { ...terminalOf(stderr, env), height: stderr.rows || 24 };
    view.update({ phases, elapsedMs: Date.now() - started, screen });
  };

  return {
    listener(node, phase): void {
      if (stopped) return;
      phases.set(node, phase);
      timer ??= setInterval(draw, FRAME_MS).unref();
    },
    stop(): void {
      if (!stopped) view?.close();
      stopped = true;
      clearInterval(timer);
    },
  };
}
