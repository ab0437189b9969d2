// `diff --to-mode`: which Services would behave differently in another mode.
import { compareModes, type ModeComparison } from '../../analysis/traffic/mode-change.ts';
import { isDataFormat, renderData } from '../../base/serialize.ts';
import type { ProxyMode } from '../../dataplane/kube-proxy/config/types.ts';
import type { Gap } from '../../model/evidence.ts';
import { eachNode } from '../../run/each-node.ts';
import { openRun, type Run, readContext } from '../../run/open.ts';
import { withEvidence } from '../evidence.ts';
import type { EvidenceFlags } from '../flags.ts';
import { EXIT, type Io } from '../io.ts';
import { renderModeChanges } from '../output/mode-change.ts';
import { plainText, terminalOf } from '../output/terminal.ts';

/** What `-o json` prints. */
export interface ModeDiff {
  schemaVersion: 1;
  status: 'healthy' | 'problems' | 'incomplete';
  nodes: ModeComparison[];
  /** Why the answer is partial. A gap with no node concerns the whole run. */
  gaps: (Gap & { node?: string })[];
}

interface ModeFlags extends EvidenceFlags {
  output: string;
  allowIncomplete?: boolean;
}

async function compareNodes(run: Run, to: ProxyMode): Promise<ModeDiff> {
  const unlisted = run.gap ?? run.cluster.gaps.Service ?? run.cluster.gaps.EndpointSlice;
  const gaps: ModeDiff['gaps'] = unlisted ? [unlisted] : [];
  const compared = await eachNode(unlisted ? { ...run, nodes: [] } : run, async (node) => {
    const context = await readContext(run, node);
    const { mode, replacement } = context.profile;
    if (mode === undefined || replacement) {
      const reason = replacement
        ? `${replacement} serves Services here`
        : 'Nothing shows which mode kube-proxy runs in. Give --proxy-mode.';
      gaps.push({ node, reasonCode: replacement ? 'replaced' : 'unknown-mode', reason });
      return [];
    }
    // Node ports on the node's other addresses are what changes most.
    if (context.state.gaps.addresses) gaps.push({ node, ...context.state.gaps.addresses });
    return [compareModes(context, to)];
  });
  const nodes = compared.flat();
  const status = nodes.some(({ changes }) => changes.length > 0)
    ? 'problems'
    : gaps.length > 0
      ? 'incomplete'
      : 'healthy';
  return { schemaVersion: 1, status, nodes, gaps };
}

export async function diffToMode(targets: string[], flags: ModeFlags, to: ProxyMode, io: Io): Promise<number> {
  const diff = await withEvidence({ targets, flags, io }, async ({ source, options }) =>
    compareNodes(await openRun(source, options), to),
  );
  if (isDataFormat(flags.output)) io.stdout.write(renderData(diff, flags.output));
  else {
    if (diff.nodes.length > 0) io.stdout.write(renderModeChanges(diff.nodes, terminalOf(io.stdout, io.env)));
    for (const { node, reason } of diff.gaps)
      io.stderr.write(`${plainText(`Not checked${node ? ` on ${node}` : ''}: ${reason}`)}\n`);
  }
  return diff.status === 'incomplete' && flags.allowIncomplete ? EXIT.healthy : EXIT[diff.status];
}
