import { Command } from 'commander';
import { DoctorError } from '../../base/errors.ts';
import { withEvidence } from '../evidence.ts';
import { addEvidenceFlags, type EvidenceFlags, TARGETS } from '../flags.ts';
import { EXIT } from '../io.ts';
import { isInteractive } from '../output/terminal.ts';
import type { Subcommand } from '../subcommand.ts';
import { DEFAULT_INTERVAL_MS, intervalOption } from './watch.ts';

type UiFlags = EvidenceFlags & { interval?: number; baseline?: string };

export const uiCommand: Subcommand<UiFlags> = {
  define: () =>
    addEvidenceFlags(
      new Command('ui')
        .description('Browse Services by nodes in a full-screen grid')
        .argument(...TARGETS)
        .addOption(intervalOption('the pause between refreshes'))
        .option('--baseline <file>', 'mark the findings that this file accepts'),
    ),
  examples: [
    ['ui', 'See at a glance whether one node, one Service or everything is wrong'],
    ['ui -n shop --interval 30s', 'One namespace, refreshed less often'],
    ['ui --demo', 'Try it without a cluster'],
  ],
  async run(targets, flags, io) {
    if (!isInteractive(io.stdout, io.env) || !io.stdin.isTTY) {
      throw new DoctorError(
        'usage',
        'ui needs a terminal for both its input and its output',
        'For a pipe or a script, use diagnose, or diagnose --watch.',
      );
    }
    const { browse } = await import('../ui/browse.ts');
    const baseline =
      flags.baseline === undefined
        ? undefined
        : await (await import('../../run/baseline.ts')).readBaseline(flags.baseline);
    const origin = flags.demo ? 'the built-in recording' : flags.from?.join(', ');
    await withEvidence(
      { targets, flags, io, longLived: true, depth: 'all-flows', wholePath: targets.length > 0 },
      (evidence) => browse(evidence, { origin, baseline, intervalMs: flags.interval ?? DEFAULT_INTERVAL_MS }, io),
    );
    return EXIT.healthy;
  },
};
