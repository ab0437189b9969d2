import { distance } from 'fastest-levenshtein';
import { compareText, listed } from './util.ts';

/** The few candidates that `typed` may have been meant as, nearest first. */
export function nearest(
  typed: string,
  candidates: Iterable<string>,
  nameOf = (text: string): string => text,
): string[] {
  const allowed = Math.max(2, Math.floor(typed.length / 3));
  const scored = [...candidates].map((candidate) => {
    const name = nameOf(candidate);
    const edits = distance(typed, name);
    return { candidate, edits: typed.length > 2 && name.includes(typed) ? Math.min(edits, allowed) : edits };
  });
  return scored
    .filter(({ edits }) => edits <= allowed)
    .sort((left, right) => left.edits - right.edits || compareText(left.candidate, right.candidate))
    .slice(0, 3)
    .map(({ candidate }) => candidate);
}

export function didYouMean(near: string[]): string | undefined {
  return near.length > 0 ? `Did you mean ${listed(near).replace(' and ', ' or ')}?` : undefined;
}
