// `endpoints`: the checks of the API's objects, with a table of each port's endpoints.
import { endpointRows } from '../analysis/endpoint-rows.ts';
import type { Source } from '../model/evidence.ts';
import { viewOf } from '../model/view.ts';
import type { Report } from './contract/report.ts';
import { diagnoseRun } from './diagnose.ts';
import { openRun } from './open.ts';
import type { RunOptions } from './types.ts';

export async function diagnoseEndpoints(source: Source, options: RunOptions): Promise<Report> {
  const run = await openRun(source, { ...options, areas: ['endpoints', 'service'], apiOnly: true });
  const report = await diagnoseRun(run);
  // As they are after the last look, so that the table agrees with the findings.
  const cluster = { ...viewOf(await source.cluster()), time: run.cluster.time };
  return { ...report, endpoints: endpointRows({ cluster, scope: run.scope }) };
}
