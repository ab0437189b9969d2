import { once } from 'node:events';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { DoctorError } from '../../base/errors.ts';
import { renderJsonLine } from '../../base/serialize.ts';
import type { Report, WatchEvent, WatchLine } from '../../run/contract/report.ts';
import { type EvidenceRequest, withEvidence } from '../evidence.ts';
import { duration } from '../flags.ts';
import { EXIT } from '../io.ts';
import { showProgress } from '../output/progress.ts';
import { terminalOf } from '../output/terminal.ts';
import { renderText } from '../output/text.ts';
import { clockTime, renderWatchEvents } from '../output/text-watch.ts';
import { judgingOptions, type ReportFlags } from '../report.ts';
import { untestedOf } from '../untested.ts';

export interface WatchFlags {
  watch?: boolean;
  /** In milliseconds. */
  interval?: number;
}

export const DEFAULT_INTERVAL_MS = 10_000;
/** Every round dumps each node's tables, which takes the same locks as kube-proxy's writes. */
const SHORTEST_INTERVAL_MS = 100;
const LONGEST_INTERVAL_MS = 24 * 3_600_000;

export function intervalOption(description: string): Option {
  return new Option('--interval <duration>', `${description} (default: ${DEFAULT_INTERVAL_MS / 1000}s)`).argParser(
    (text) => {
      const milliseconds = duration(text);
      if (milliseconds >= SHORTEST_INTERVAL_MS && milliseconds <= LONGEST_INTERVAL_MS) return milliseconds;
      throw new InvalidArgumentError('It must be from 100ms to 24h.');
    },
  );
}

export function addWatchFlags(command: Command): Command {
  return command
    .addOption(
      new Option('-w, --watch', 'keep checking, and print findings as they appear and clear').conflicts([
        'from',
        'demo',
        'save',
        'quiet',
        'writeBaseline',
      ]),
    )
    .addOption(intervalOption('with --watch, the pause between checks'));
}

/** Runs until a signal. `judge` gets each report first, to apply a baseline. */
export async function watchFindings(
  request: EvidenceRequest & { flags: ReportFlags & WatchFlags },
  judge: (report: Report) => Report,
): Promise<number> {
  const { diagnose } = await import('../../run/diagnose.ts');
  const { FindingTracker, repeat } = await import('../../run/watch.ts');
  const { flags, io } = request;
  const { output, interval = DEFAULT_INTERVAL_MS } = flags;
  if (!['text', 'wide', 'json'].includes(output)) {
    throw new DoctorError('usage', `--watch cannot print -o ${output}`, 'It prints text, wide, or json as JSON lines.');
  }
  const render = (events: WatchEvent[], first: Report | undefined): string => {
    const time = new Date();
    if (output === 'json') {
      const lines = events.map((event): WatchLine => ({ schemaVersion: 1, time: time.toISOString(), ...event }));
      return lines.map(renderJsonLine).join('');
    }
    const options = { ...terminalOf(io.stdout, io.env), wide: output === 'wide' };
    if (!first) return renderWatchEvents(events, time, options);
    return `${renderText(first, options, untestedOf(first, flags))}\n${clockTime(time)} Watching for changes. Ctrl-C stops.\n`;
  };

  return withEvidence({ ...request, longLived: true }, async ({ source, options }) => {
    const tracker = new FindingTracker(flags.failOn);
    const progress = showProgress(io);
    const round = async (): Promise<Report> => {
      try {
        return judge(await diagnose(source, { ...options, ...judgingOptions(flags), onProgress: progress.listener }));
      } finally {
        progress.stop();
      }
    };
    let first = true;
    for await (const result of repeat(round, interval, io.signal)) {
      const text =
        result instanceof DoctorError
          ? render(tracker.fail(result), undefined)
          : render(tracker.advance(result), first ? result : undefined);
      first = false;
      // A reader that has stopped must hold up the checks, not fill the memory.
      if (text !== '' && !io.stdout.write(text)) await once(io.stdout, 'drain', { signal: io.signal });
    }
    return EXIT.healthy;
  });
}
