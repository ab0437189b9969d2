// `conntrack --delete`: the only command that changes a node.
import { createInterface } from 'node:readline';
import { removeRealServerSteps, type StaleGroup } from '../../analysis/checks/conntrack/describe.ts';
import { findStaleFlows, findStaleIpvsConnections } from '../../analysis/checks/conntrack/stale.ts';
import { deleteCommand, reasonsDeletionWontHelp } from '../../analysis/flow-deletion.ts';
import type { NodeContext } from '../../analysis/types.ts';
import { DoctorError } from '../../base/errors.ts';
import { counted } from '../../base/util.ts';
import { gapOf, lastLine } from '../../evidence/live/failure.ts';
import type { LiveSource } from '../../evidence/live/types.ts';
import type { Flow } from '../../kernel/types.ts';
import type { Source } from '../../model/evidence.ts';
import type { Report } from '../../run/contract/report.ts';
import { diagnoseRun } from '../../run/diagnose.ts';
import { eachNode } from '../../run/each-node.ts';
import { shellCommand } from '../../run/next.ts';
import { openRun, type Run, readContext } from '../../run/open.ts';
import { isSaved, withEvidence } from '../evidence.ts';
import type { EvidenceFlags } from '../flags.ts';
import type { Io } from '../io.ts';
import { plainText } from '../output/terminal.ts';
import type { ReportFlags } from '../report.ts';

export interface DeleteFlags {
  delete?: boolean;
  yes?: boolean;
  dryRun?: boolean;
}

type DeleteCommandFlags = EvidenceFlags & ReportFlags & DeleteFlags;

const FLOWS_SHOWN = 50;
/** Each batch has a --node-timeout of its own. */
const FLOWS_A_BATCH = 200;
/** Long enough for a client that keeps sending to bring its flow back. */
const RETURN_MS = 1000;

interface NodePlan {
  node: string;
  flows: Flow[];
  obstacles: string[];
  ipvsCommands: string[];
}

export function checkDeleteFlags(targets: string[], flags: DeleteCommandFlags): void {
  if (!flags.delete) {
    if (flags.yes || flags.dryRun) throw new DoctorError('usage', '--yes and --dry-run go with --delete');
    return;
  }
  if (isSaved(flags)) {
    throw new DoctorError(
      'usage',
      '--delete changes a live node, so it cannot work on --from or --demo',
      'Run it against the cluster.',
    );
  }
  if (targets.length === 0 && !flags.node && !flags.client) {
    throw new DoctorError(
      'usage',
      '--delete needs a TARGET or --node',
      'Run it without --delete to see which Services have stale flows.',
    );
  }
  if (flags.only || flags.skip) throw new DoctorError('usage', '--only and --skip do not go with --delete');
  if (flags.quiet && !flags.yes && !flags.dryRun)
    throw new DoctorError('usage', '--quiet hides the flows, so --delete then needs --yes');
}

/** Nothing is stale where the slices are unknown, or where something else serves Services. */
function canJudge({ cluster, profile }: NodeContext): boolean {
  return !cluster.gaps.Service && !cluster.gaps.EndpointSlice && !profile.replacement;
}

async function planNode(run: Run, node: string): Promise<NodePlan> {
  const context = await readContext(run, node);
  const stale = canJudge(context) ? findStaleFlows(context) : [];
  const pinned = canJudge(context) ? findStaleIpvsConnections(context) : [];
  const steps = pinned.length > 0 ? removeRealServerSteps(pinned as StaleGroup<(typeof pinned)[number]>) : [];
  return {
    node,
    flows: stale.map(({ flow }) => flow),
    obstacles: reasonsDeletionWontHelp(context, stale),
    ipvsCommands: steps.map(({ args }) => shellCommand(args)),
  };
}

function describePlans(plans: NodePlan[], most: number): string[] {
  const warnings = plans.flatMap(({ node, obstacles }) =>
    obstacles.map((text) => `Deleting cannot help on ${node}. ${text}`),
  );
  const listing = plans.flatMap(({ node, flows, ipvsCommands }) => [
    ...(flows.length > 0 ? [`${node}: ${counted(flows.length, 'stale UDP flow')}`] : []),
    ...flows.slice(0, most).map(({ text }) => `  ${text}`),
    ...(flows.length > most ? [`  and ${flows.length - most} more, which -o wide lists`] : []),
    ...(ipvsCommands.length > 0
      ? [`${node}: flows pinned in IPVS cannot be deleted one by one. Run as root on the node:`]
      : []),
    ...ipvsCommands.map((command) => `  ${command}`),
  ]);
  return [...warnings, ...listing];
}

async function agrees(question: string, { stdin, stderr, signal }: Io): Promise<boolean> {
  stderr.write(`${question} [y/N] `);
  const lines = createInterface({ input: stdin, terminal: false, signal });
  const answer = await new Promise<string | undefined>((resolve) =>
    lines.once('line', resolve).once('close', () => resolve(undefined)),
  );
  lines.close();
  if (!stdin.isTTY || answer === undefined) stderr.write('\n');
  signal.throwIfAborted();
  if (answer === undefined)
    throw new DoctorError(
      'usage',
      'No answer came, so nothing was deleted',
      'Add --yes to delete without being asked.',
    );
  return /^y(es)?$/i.test(answer.trim());
}

/** Deletes those of the flows that were shown which are still stale by the slices as they are now. */
async function deleteOnNode(run: Run, live: LiveSource, { node, flows }: NodePlan): Promise<string> {
  const shown = new Set(flows.map((flow) => deleteCommand(flow).join(' ')));
  const context = await readContext(run, node);
  const unread = context.state.gaps.conntrack ?? context.cluster.gaps.Service ?? context.cluster.gaps.EndpointSlice;
  if (unread) return `${node}: deleted nothing. ${unread.reason}`;
  const commands = findStaleFlows(context)
    .map(({ flow }) => deleteCommand(flow))
    .filter((command) => shown.has(command.join(' ')));
  let deleted = 0;
  let failure: string | undefined;
  for (let start = 0; start < commands.length && !failure; start += FLOWS_A_BATCH) {
    try {
      for (const { exitCode, stderr } of await live.execAll(node, commands.slice(start, start + FLOWS_A_BATCH))) {
        // A flow that expired in the meantime gives a count of 0.
        const count = /(\d+) flow entries have been deleted/.exec(stderr)?.[1];
        if (count !== undefined) deleted += Number(count);
        else if (exitCode === 127) failure = 'No image at hand has conntrack. Give --image with one that has it.';
        else failure = `conntrack failed: ${lastLine(stderr)}.`;
      }
    } catch (error) {
      failure = gapOf(error).reason;
    }
  }
  const spared = flows.length - commands.length;
  const remark = failure ?? (spared > 0 ? `${spared} had ended or stopped being stale.` : '');
  return `${node}: deleted ${counted(deleted, 'flow')}. ${remark}`.trim();
}

/** Resolves to the report of a last look, in which any stale flow that remains is a problem. */
export function deleteFlows(targets: string[], flags: DeleteCommandFlags, io: Io): Promise<Report> {
  const stream = flags.output === 'text' || flags.output === 'wide' ? io.stdout : io.stderr;
  const say = (lines: string[]): void => {
    if (!flags.quiet && lines.length > 0) stream.write(`${lines.map(plainText).join('\n')}\n\n`);
  };
  // The progress display would draw over the question.
  const request = { targets, flags: { ...flags, quiet: true }, io, kernelOnly: true };
  return withEvidence(request, async ({ source, live, options }) => {
    const only = ['conntrack-stale-udp', 'conntrack-ipvs-pinned'];
    const run = await openRun(source, {
      ...options,
      areas: ['conntrack'],
      only,
      failOn: flags.failOn === 'never' ? 'never' : 'info',
    });
    const keepingPods: Run = { ...run, source: { ...source, release: async () => {} } };
    const plans = await eachNode(keepingPods, (node) => planNode(run, node));
    say(describePlans(plans, flags.output === 'wide' ? Number.POSITIVE_INFINITY : FLOWS_SHOWN));

    const affected = new Map(plans.filter(({ flows }) => flows.length > 0).map((plan) => [plan.node, plan]));
    const total = plans.reduce((sum, { flows }) => sum + flows.length, 0);
    const what = `${counted(total, 'flow')} on ${counted(affected.size, 'node')}`;
    if (total === 0) say(['No flow to delete was found in what could be read.']);
    else if (flags.dryRun) say([`Would delete ${what}. Nothing was changed.`]);
    else if (flags.yes || (await agrees(`Delete ${what}?`, io))) {
      const nodes = [...affected.keys()];
      await live?.refresh();
      say(
        await eachNode({ ...keepingPods, nodes }, (node) =>
          deleteOnNode(run, live as LiveSource, affected.get(node) as NodePlan),
        ),
      );
      await source.nextLook(Date.now() + RETURN_MS);
    } else say(['Nothing was deleted.']);
    // One reading is enough: whether a flow that remains is idle changes nothing here.
    const nextReading: Source['nextReading'] = async (node, again) => (again ? undefined : source.nextReading(node));
    return diagnoseRun({ ...run, source: { ...source, nextReading } });
  });
}
