import type { NodeContext } from '../analysis/types.ts';
import { DoctorError } from '../base/errors.ts';
import { listed } from '../base/util.ts';
import { expectedRules } from '../dataplane/kube-proxy/expect/index.ts';
import { tooOldGap } from '../dataplane/kube-proxy/expect/too-old.ts';
import { PART_NAMES, type PartName, partsOf, type RulesReport } from './contract/rules.ts';
import { type Run, readContext } from './open.ts';

function onlyNode({ nodes, gap, cluster }: Run): string {
  const unlisted = cluster.gaps.Service ?? cluster.gaps.EndpointSlice;
  if (unlisted) {
    const code = unlisted.reasonCode === 'forbidden' ? 'forbidden' : 'bad-input';
    throw new DoctorError(code, 'Rules cannot be worked out without Services and EndpointSlices', unlisted.reason);
  }
  if (nodes.length === 1) return nodes[0] as string;
  const hint = nodes.length > 0 ? `Choose one of ${listed(nodes, 5)}.` : gap?.reason;
  throw new DoctorError('usage', 'Rules differ from node to node: name one with --node', hint);
}

function reportOf(context: NodeContext, part: PartName | undefined): RulesReport {
  const { state, profile, scope } = context;
  const tooOld = tooOldGap(profile);
  if (tooOld)
    throw new DoctorError('usage', tooOld.reason, 'Give --proxy-version to see the rules of a later release.');
  const mode = profile.mode ?? 'iptables';
  const all = partsOf(expectedRules(context, (port) => scope.includes(port.service, port)));
  const parts = all.filter(({ name }) => name === (part ?? name));
  if (parts.length === 0) {
    const hint = `Its parts are ${listed(
      all.map(({ name }) => name),
      PART_NAMES.length,
    )}.`;
    throw new DoctorError('usage', `${state.node} has no ${part} part in ${mode} mode`, hint);
  }
  const { release, configSource } = profile;
  return { schemaVersion: 1, node: state.node, mode, version: release.text, configSource, parts };
}

/** The rules that the run's one node should have. The node is read for its addresses and kube-proxy's settings. */
export async function expectedRulesOf(
  run: Run,
  part?: PartName,
): Promise<{ context: NodeContext; report: RulesReport }> {
  const context = await readContext(run, onlyNode(run));
  return { context, report: await run.compute(() => reportOf(context, part)) };
}
