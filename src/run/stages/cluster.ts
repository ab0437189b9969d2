// The checks of the API's objects.
import { CLUSTER_CHECKS } from '../../analysis/checks/index.ts';
import { viewOf } from '../../model/view.ts';
import { type ConfirmationResult, confirm } from '../confirm.ts';
import { type CheckPass, runChecks } from '../passes.ts';
import { checksOf, type Diagnosis } from './stage.ts';

/** How long the controllers get to bring slices in line with Pods. */
const CONTROLLER_LAG_MS = 2000;

export function examineCluster(run: Diagnosis): Promise<ConfirmationResult> {
  const { source, options, scope, cluster } = run;
  const checks = checksOf(CLUSTER_CHECKS, run);
  let { time } = cluster;
  const lookAgain = async (): Promise<CheckPass | undefined> => {
    const from = time;
    if (from !== undefined) time = await source.nextLook(from + (options.settleMs ?? CONTROLLER_LAG_MS));
    if (time === undefined) return undefined;
    return runChecks(checks, { cluster: viewOf(await source.cluster(), { from, to: time }), scope });
  };
  return confirm(runChecks(checks, { cluster, scope }), lookAgain, run.matters);
}
