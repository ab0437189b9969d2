import type { NodeContext } from '../analysis/types.ts';
import { asEarlier, type LastReading, type Run, readContext, readContextAgain } from './open.ts';

/** One stage's readings of one node, in turn. `again` gives undefined when no later one can be had. */
export interface Readings {
  first(): Promise<NodeContext>;
  again(atLeastMs: number): Promise<NodeContext | undefined>;
}

/** Keeps only what the next reading needs, so that a node's rules can be collected as soon as they are judged. */
export function readingsOf(run: Run, node: string): Readings {
  let earlier: LastReading;
  return {
    async first() {
      const context = await readContext(run, node);
      earlier = asEarlier(context);
      return context;
    },
    async again(atLeastMs) {
      const context = await readContextAgain(run, earlier, atLeastMs);
      if (context) earlier = asEarlier(context);
      return context;
    },
  };
}

/** For a node that several stages look at. Each call gives a stage its own turn through the same readings. */
export function sharedReadingsOf(run: Run, node: string): () => Readings {
  const readings = readingsOf(run, node);
  let first: Promise<NodeContext> | undefined;
  const later: Promise<NodeContext | undefined>[] = [];
  return () => {
    let turn = 0;
    return {
      first: () => (first ??= readings.first()),
      again: (atLeastMs) => (later[turn++] ??= readings.again(atLeastMs)),
    };
  };
}
