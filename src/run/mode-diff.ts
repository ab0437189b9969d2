// `diff --to-mode`: which Services would behave differently in another mode.
import { compareModes, type ModeComparison } from '../analysis/traffic/mode-change.ts';
import type { NodeContext } from '../analysis/types.ts';
import { replacedGap } from '../dataplane/carriers/index.ts';
import type { ProxyMode } from '../dataplane/kube-proxy/config/types.ts';
import { tooOldGap } from '../dataplane/kube-proxy/expect/too-old.ts';
import type { Gap } from '../model/evidence.ts';
import type { ModeDiff } from './contract/mode-diff.ts';
import { eachNode } from './each-node.ts';
import { leftOutNotes } from './left-out.ts';
import { sampleNotes } from './notes.ts';
import { type Run, readContext } from './open.ts';

function compareNode(context: NodeContext, to: ProxyMode): { comparison?: ModeComparison; gap?: Gap } {
  const { profile } = context;
  const gap = replacedGap(profile, 'replaced') ?? tooOldGap(profile);
  if (gap) return { gap };
  if (profile.mode === undefined) {
    const reason = 'Nothing shows which mode kube-proxy runs in. Give --proxy-mode.';
    return { gap: { reasonCode: 'unknown-mode', reason } };
  }
  // Node ports on the node's other addresses are what changes most.
  return { comparison: compareModes(context, to), gap: context.state.gaps.addresses };
}

export async function diffModes(run: Run, to: ProxyMode): Promise<ModeDiff> {
  const unlisted = run.gap ?? run.cluster.gaps.Service ?? run.cluster.gaps.EndpointSlice;
  const compared = await eachNode(unlisted ? { ...run, nodes: [] } : run, async (node) => {
    const context = await readContext(run, node);
    return { node, ...(await run.compute(() => compareNode(context, to))) };
  });
  const nodes = compared.flatMap(({ comparison }) => comparison ?? []);
  const gaps = unlisted ? [unlisted] : compared.flatMap(({ node, gap }) => (gap ? [{ node, ...gap }] : []));
  const differs = nodes.some(({ changes }) => changes.length > 0);
  return {
    schemaVersion: 1,
    status: differs ? 'problems' : gaps.length > 0 ? 'incomplete' : 'healthy',
    nodes,
    gaps,
    notes: [...run.source.notes, ...sampleNotes(run), ...leftOutNotes(run, [])],
  };
}
