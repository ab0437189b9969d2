import type { NodeContext } from '../analysis/types.ts';
import { type LastReading, type LaterReading, lastReadingOf, type Run, readAgain, readContext } from './open.ts';
import type { ProbeGate } from './probe/gate.ts';

/** One stage's readings of one node, in turn. `again` gives undefined when no later one can be had. */
export interface Readings {
  first(): Promise<NodeContext>;
  again(atLeastMs: number): Promise<LaterReading | undefined>;
}

/** Keeps only what the next reading needs, so that a node's rules can be collected as soon as they are judged. */
export function readingsOf(run: Run, node: string, gate?: ProbeGate): Readings {
  let last: LastReading;
  const remember = (context: NodeContext): void => {
    const { rules: _rules, ...state } = context.state;
    last = { ...lastReadingOf(context), state };
  };
  return {
    async first() {
      const context = await readContext(run, node);
      gate?.saw(context);
      remember(context);
      return context;
    },
    async again(atLeastMs) {
      const later = await readAgain(run, last, atLeastMs);
      if (later) remember(later.context);
      return later;
    },
  };
}

/** For a node that several stages look at. Each call gives a stage its own turn through the same readings. */
export function sharedReadingsOf(readings: Readings): () => Readings {
  let first: Promise<NodeContext> | undefined;
  const later: Promise<LaterReading | undefined>[] = [];
  return () => {
    let turn = 0;
    return {
      first: () => (first ??= readings.first()),
      again: (atLeastMs) => (later[turn++] ??= readings.again(atLeastMs)),
    };
  };
}
