// `conntrack --delete`: its flags, its listing and its question.
import { createInterface } from 'node:readline';
import { DoctorError } from '../../base/errors.ts';
import { counted } from '../../base/util.ts';
import type { LiveSource } from '../../evidence/live/types.ts';
import type { Report } from '../../run/contract/report.ts';
import type { DeletionPlan, DeletionResult } from '../../run/delete-flows.ts';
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

function describePlans(plans: DeletionPlan[], most: number): string[] {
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

function describeResult({ node, deleted, spared, unread, failure }: DeletionResult): string {
  if (unread) return `${node}: deleted nothing. ${unread}`;
  const remark = failure ?? (spared > 0 ? `${spared} had ended or stopped being stale.` : '');
  return `${node}: deleted ${counted(deleted, 'flow')}. ${remark}`.trim();
}

/** Resolves to the report of a last look, in which any stale flow that remains is a problem. */
export async function deleteFlows(targets: string[], flags: DeleteCommandFlags, io: Io): Promise<Report> {
  const { deleteStaleFlows } = await import('../../run/delete-flows.ts');
  const stream = flags.output === 'text' || flags.output === 'wide' ? io.stdout : io.stderr;
  const say = (lines: string[]): void => {
    if (!flags.quiet && lines.length > 0) stream.write(`${lines.map(plainText).join('\n')}\n\n`);
  };
  const approve = async (plans: DeletionPlan[]): Promise<boolean> => {
    say(describePlans(plans, flags.output === 'wide' ? Number.POSITIVE_INFINITY : FLOWS_SHOWN));
    const affected = plans.filter(({ flows }) => flows.length > 0);
    const total = plans.reduce((sum, { flows }) => sum + flows.length, 0);
    const what = `${counted(total, 'flow')} on ${counted(affected.length, 'node')}`;
    if (total === 0) say(['No flow to delete was found in what could be read.']);
    else if (flags.dryRun) say([`Would delete ${what}. Nothing was changed.`]);
    else if (flags.yes || (await agrees(`Delete ${what}?`, io))) return true;
    else say(['Nothing was deleted.']);
    return false;
  };
  const tell = (results: DeletionResult[]): void => say(results.map(describeResult));
  // The progress display would draw over the question.
  const request = { targets, flags: { ...flags, quiet: true }, io, depth: 'kernel' as const };
  return withEvidence(request, ({ live, options }) =>
    deleteStaleFlows(live as LiveSource, { ...options, failOn: flags.failOn }, { approve, tell }),
  );
}
