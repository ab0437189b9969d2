import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

const TICK_MS = 100;

export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  if (ms > 0) await sleep(ms, undefined, { signal }).catch(() => signal.throwIfAborted());
}

/** Gives up the wait, though not the work, when the signal fires. */
export function until<Value>(work: Promise<Value>, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(signal.reason);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', stop));
    if (signal.aborted) stop();
    else signal.addEventListener('abort', stop, { once: true });
  });
}

/**
 * Calls back after about `ms`, unless cancelled. It counts ticks, so that the time which this process spends on
 * another node's large dump is not held against whoever is being waited for.
 */
export function startTimer(ms: number, expire: () => void): () => void {
  let left = ms;
  const ticker = setInterval(() => {
    left -= TICK_MS;
    if (left > 0) return;
    clearInterval(ticker);
    expire();
  }, TICK_MS);
  return () => clearInterval(ticker);
}

/** Runs the work with a signal that fires with the parent's, or with `reason` after `ms`. */
export async function within<Value>(
  limit: { ms: number; reason: Error; parent?: AbortSignal },
  work: (signal: AbortSignal) => Promise<Value>,
): Promise<Value> {
  const { ms, reason, parent } = limit;
  parent?.throwIfAborted();
  const controller = sharedController();
  const follow = (): void => controller.abort(parent?.reason);
  parent?.addEventListener('abort', follow, { once: true });
  const cancel = startTimer(ms, () => controller.abort(reason));
  try {
    return await work(controller.signal);
  } finally {
    cancel();
    parent?.removeEventListener('abort', follow);
  }
}

/** A controller that any number of requests may listen to. */
export function sharedController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

export function seconds(ms: number): string {
  return `${Number((ms / 1000).toFixed(1))} s`;
}
