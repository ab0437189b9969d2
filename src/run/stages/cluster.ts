// The checks of the API's objects.
import { CLUSTER_CHECKS } from '../../analysis/checks/index.ts';
import { viewOf } from '../../model/view.ts';
import { confirmObservations, type StageResult } from '../observations.ts';
import { type CheckPass, runChecks } from '../passes.ts';
import { checksOf, type Diagnosis } from './stage.ts';

/** How long the controllers get to bring slices in line with Pods. */
const CONTROLLER_LAG_MS = 2000;

/** `readsSockets`: the path stage judges the backends, by better evidence than the ports that they declare. */
export async function examineCluster(run: Diagnosis, readsSockets: boolean): Promise<StageResult> {
  const { source, options, scope, cluster } = run;
  const checks = checksOf(CLUSTER_CHECKS, run).filter(({ area }) => area !== 'backend' || !readsSockets);
  let { time } = cluster;
  const lookAgain = async (): Promise<CheckPass | undefined> => {
    const from = time;
    if (from !== undefined) time = await source.nextLook(from + (options.settleMs ?? CONTROLLER_LAG_MS));
    if (time === undefined) return undefined;
    const record = await source.cluster();
    return run.compute(() => runChecks(checks, { cluster: viewOf(record, { from, to: time }), scope }));
  };
  return confirmObservations(await run.compute(() => runChecks(checks, { cluster, scope })), lookAgain, run.matters);
}
