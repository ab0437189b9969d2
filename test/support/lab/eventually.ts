import { setTimeout as sleep } from 'node:timers/promises';

export interface Patience {
  timeout?: number;
  interval?: number;
}

/** Calls `attempt` until it neither throws nor returns false, and returns its result. */
export async function eventually<T>(attempt: () => T | Promise<T>, patience: Patience = {}): Promise<T> {
  const { timeout = 120_000, interval = 200 } = patience;
  const deadline = Date.now() + timeout;
  for (;;) {
    try {
      const result = await attempt();
      if (result === false) throw new Error(`Still false after ${timeout} ms: ${attempt}`);
      return result;
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(interval);
  }
}
