// A rollout makes every cluster look broken for a moment, so what a check sees counts only if it lasts.

/** The first look may predate the watch, and something new may turn up in the second. */
const MAX_LOOKS = 3;

/** The result of looking once. */
export interface Look {
  /** It needs a second look to tell, although it has nothing to report yet. */
  wantsAnother?: boolean;
  /** What it reports may prove harmless in a look this much later. */
  readAgainAfterMs?: number;
  /** It came before kube-proxy had to act on the look before, so a repeat proves nothing. */
  early?: boolean;
}

/** How one kind of result is compared from look to look. */
export interface Comparison<Each extends Look, Item> {
  itemsOf(look: Each): Item[];
  /** Whether it is worth another look. */
  matters(item: Item): boolean;
  /** A function that gives the part of an item that `others` show too: the item itself when that is all of it. */
  sharedWith(others: Item[]): (item: Item) => Item | undefined;
  /** Whether `later` could not have shown an item that `earlier` did. */
  isBlind(later: Each, earlier: Each, item: Item): boolean;
}

interface Tracked<Each, Item> {
  item: Item;
  /** The latest look that showed it. */
  seenIn: Each;
  /** The part of it that was seen before that look too. */
  repeated: Item | undefined;
}

function advance<Each extends Look, Item>(
  tracked: Tracked<Each, Item>[],
  next: Each,
  { itemsOf, sharedWith, isBlind }: Comparison<Each, Item>,
): Tracked<Each, Item>[] {
  const seenBefore = sharedWith(tracked.map(({ item }) => item));
  const seenNow = sharedWith(itemsOf(next));
  const outOfSight = tracked.filter(({ item, seenIn }) => isBlind(next, seenIn, item) && !seenNow(item));
  const inSight = itemsOf(next).map((item) => ({ item, seenIn: next, repeated: seenBefore(item) }));
  return [...outOfSight, ...inSight];
}

/**
 * Looks again for as long as something that matters is in doubt. What could not be looked at again is kept,
 * unconfirmed: being unable to look is no sign of health.
 */
export async function confirm<Each extends Look, Item>(
  first: Each,
  lookAgain: (atLeastMs: number) => Promise<Each | undefined>,
  comparison: Comparison<Each, Item>,
): Promise<{ last: Each; items: { item: Item; confirmed: boolean }[] }> {
  let last = first;
  let tracked = comparison
    .itemsOf(first)
    .map((item): Tracked<Each, Item> => ({ item, seenIn: first, repeated: undefined }));
  const isNew = ({ item, seenIn, repeated }: Tracked<Each, Item>): boolean =>
    seenIn === last && repeated !== item && comparison.matters(item);
  const isInDoubt = (): boolean =>
    tracked.some(isNew) || Boolean(last.readAgainAfterMs) || (last === first && Boolean(last.wantsAnother));

  let looks = 1;
  while (looks < MAX_LOOKS && !last.early && isInDoubt()) {
    const next = await lookAgain(last.readAgainAfterMs ?? 0);
    if (!next) break;
    tracked = advance(tracked, next, comparison);
    last = next;
    looks++;
  }

  const items = tracked.flatMap((each) => {
    const { item, repeated } = each;
    // What first shows in the last of three looks belongs to a cluster that keeps changing.
    if (looks === MAX_LOOKS && isNew(each)) return repeated ? [{ item: repeated, confirmed: true }] : [];
    return [{ item, confirmed: repeated === item && !last.early }];
  });
  return { last, items };
}
