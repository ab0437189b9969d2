// Chance and doubt are kept apart. Chance splits the packets into shares, and its choices form a tree.
// Doubt splits nothing: it leaves several branches that may each be what happens to the same packets.

const MIXED = Symbol('mixed');
type Fates = string | typeof MIXED | undefined;

/** The packets for which the random choices so far fell one way. */
export interface Choice {
  id: number;
  parent: Choice | undefined;
  /** The rule or server whose choice led here from `parent`. */
  chooser: object | undefined;
  children: Map<object, Map<string | number, Choice>> | undefined;
}

function both(left: Fates, right: Fates): Fates {
  if (left === undefined || right === undefined) return left ?? right;
  return left === right ? left : MIXED;
}

export class ChoiceTree {
  readonly root: Choice = { id: 0, parent: undefined, chooser: undefined, children: undefined };
  /** Parents come before their children. */
  private readonly all: Choice[] = [this.root];

  after(parent: Choice, chooser: object, result: string | number): Choice {
    parent.children ??= new Map();
    const results = parent.children.get(chooser) ?? new Map<string | number, Choice>();
    parent.children.set(chooser, results);
    const known = results.get(result);
    if (known) return known;
    const choice = { id: this.all.length, parent, chooser, children: undefined };
    this.all.push(choice);
    results.set(result, choice);
    return choice;
  }

  /**
   * For each ending, whether every ending that can be about the same packets has the same fate.
   * Two endings are about different packets only when one chooser fell differently for them.
   */
  agreements(endings: { choice: Choice; fate: string }[]): boolean[] {
    const here: Fates[] = this.all.map(() => undefined);
    for (const { choice, fate } of endings) here[choice.id] = both(here[choice.id], fate);
    const below = [...here];
    for (const { id, parent } of this.all.toReversed())
      if (parent) below[parent.id] = both(below[parent.id], below[id]);
    const elsewhere: Fates[] = this.all.map(() => undefined);
    for (const { id, children } of this.all) {
      const groups = [...(children?.values() ?? [])].map((results) => [...results.values()]);
      const ofGroup = groups.map((group) =>
        group.reduce<Fates>((fates, child) => both(fates, below[child.id]), undefined),
      );
      for (const [at, group] of groups.entries()) {
        const rivals = ofGroup.filter((_, other) => other !== at).reduce(both, both(elsewhere[id], here[id]));
        for (const child of group) elsewhere[child.id] = rivals;
      }
    }
    return endings.map(({ choice: { id } }) => both(elsewhere[id], below[id]) !== MIXED);
  }
}
