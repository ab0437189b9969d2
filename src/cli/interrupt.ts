import { setImmediate } from 'node:timers/promises';
import { createContext, Script } from 'node:vm';
import type { Compute } from '../base/compute.ts';

/**
 * A signal's listeners wait until synchronous code has ended. A script that runs with `breakOnSigint` is ended by the
 * runtime at once, and the listeners are then told, so that the command still removes its pods.
 */
export function interruptibleCompute(signal: AbortSignal): Compute {
  const script = new Script('work()');
  const context = createContext({ work: undefined });
  return async (work) => {
    // Lets a signal in that came since the last work. It is polled for between two turns of the event loop.
    await setImmediate();
    await setImmediate();
    signal.throwIfAborted();
    context.work = work;
    try {
      return script.runInContext(context, { breakOnSigint: true, displayErrors: false });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ERR_SCRIPT_EXECUTION_INTERRUPTED')
        process.emit('SIGINT', 'SIGINT');
      throw error;
    } finally {
      context.work = undefined;
    }
  };
}
