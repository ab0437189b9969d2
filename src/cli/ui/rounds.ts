// The diagnoses behind the full-screen view, and the readings behind its open cell.
import type { NodeContext } from '../../analysis/types.ts';
import type { RawReading, Source } from '../../model/evidence.ts';
import { objectKey } from '../../model/objects.ts';
import { applyBaseline, type Baseline } from '../../run/baseline.ts';
import { diagnoseRun } from '../../run/diagnose.ts';
import { openRun, readContext } from '../../run/open.ts';
import type { ProgressListener } from '../../run/types.ts';
import type { OpenedEvidence } from '../evidence.ts';
import { type Grid, gridOf } from './grid.ts';

export interface Round {
  grid: Grid;
  time: Date;
  /** Parsed dumps are too large to keep for every node, so a node is read again when a cell of it is opened. */
  read(node: string): Promise<NodeContext>;
}

export async function diagnoseRound(
  { source, live, options }: OpenedEvidence,
  baseline: Baseline | undefined,
  onProgress?: ProgressListener,
): Promise<Round> {
  // Saved evidence gives each reading only once.
  const lastReadings = new Map<string, RawReading>();
  const readingWith = (nextReading: Source['nextReading']): Source => ({
    defaultNamespace: source.defaultNamespace,
    savedNodes: source.savedNodes,
    notes: source.notes,
    cluster: () => source.cluster(),
    nextLook: (notBefore) => source.nextLook(notBefore),
    release: (node) => source.release(node),
    close: () => source.close(),
    nextReading,
  });
  const remembering = readingWith(async (node, notBefore) => {
    const reading = await source.nextReading(node, notBefore);
    if (reading) lastReadings.set(node, reading);
    return reading;
  });

  const run = await openRun(live ?? remembering, { ...options, onProgress });
  const report = await diagnoseRun(run);
  const services = run.cluster.objects.Service.map(objectKey).filter((key) => run.scope.includes(key));
  const again = { ...run, options, source: live ?? readingWith(async (node) => lastReadings.get(node)) };
  return {
    grid: gridOf(baseline ? applyBaseline(report, baseline, Date.now()) : report, services),
    time: new Date(),
    read: (node) => readContext(again, node),
  };
}
