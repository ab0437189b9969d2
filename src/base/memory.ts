import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

declare const Bun: { gc(wait: boolean): void } | undefined;

/** With memory to spare, both runtimes let the dumps of dozens of finished nodes pile up before they free any. */
export function collectGarbage(): void {
  if (typeof Bun !== 'undefined') {
    Bun.gc(true);
    return;
  }
  setFlagsFromString('--expose-gc');
  runInNewContext('gc()');
}

/** For a loop that keeps much and discards more. Node frees what is discarded as it goes, but Bun lets it pile up. */
export function collectTemporaries(): void {
  if (typeof Bun !== 'undefined') Bun.gc(true);
}
