import { shortened } from '../../../base/util.ts';
import type { Event } from '../../../model/objects.ts';

const LONGEST_MESSAGE = 400;

/** Probes and providers put whole pages into their messages. */
export function oneLine(message: string | undefined): string {
  const line = (message ?? '').trim().replace(/\s+/g, ' ');
  return shortened(line, LONGEST_MESSAGE);
}

export function quoteEvent({ reason, message }: Event): string {
  return `event ${reason}: ${oneLine(message)}`;
}
