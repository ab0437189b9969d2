import type { NodePhase, ProgressListener } from '../run/types.ts';
import { isInteractive } from './terminal.ts';

export interface Progress {
  listener: ProgressListener;
  /** Erases what was drawn. Await it before printing anything else. */
  stop(): Promise<void>;
}

/** A run that ends sooner shows nothing, and never pays for loading ink. */
const QUIET_MS = 300;

export function showProgress(io: { stderr: NodeJS.WriteStream; env: NodeJS.ProcessEnv }): Progress {
  if (!isInteractive(io.stderr, io.env) || io.env.NO_COLOR) return { listener: () => {}, stop: async () => {} };
  const phases = new Map<string, NodePhase>();
  let stopped = false;
  let erase: (() => void) | undefined;
  const timer = setTimeout(async () => {
    const { drawProgress } = await import('./progress-view.tsx');
    if (!stopped) erase = drawProgress(io.stderr, phases);
  }, QUIET_MS);
  return {
    listener: (node, phase) => phases.set(node, phase),
    async stop(): Promise<void> {
      stopped = true;
      clearTimeout(timer);
      erase?.();
      erase = undefined;
    },
  };
}
