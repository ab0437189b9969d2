// What `capture` and `diagnose --save` share: a diagnosis whose evidence is kept.
import type { Command } from 'commander';
import { listed, sortedUnique } from '../base/util.ts';
import type { Report } from '../run/contract/report.ts';
import { diagnose } from '../run/diagnose.ts';
import type { RunOptions } from '../run/types.ts';
import { type EvidenceRequest, type OpenedEvidence, withEvidence } from './evidence.ts';
import { plainText } from './output/terminal.ts';

export interface SaveFlags {
  force?: boolean;
  redact?: boolean;
}

export function addSaveFlags(command: Command): Command {
  return command
    .option('--force', 'replace a capture that is already there')
    .option('--redact', 'replace names and addresses in the capture, for a public bug report');
}

const kindsOf = ({ findings }: Report): string[] => sortedUnique(findings.map(({ code }) => code));

/** The finding codes in which a redacted capture departs from the run that made it. */
async function changedByRedaction(path: string, report: Report, options: RunOptions): Promise<string[]> {
  const { loadEvidence } = await import('../evidence/files/index.ts');
  const { overrides, settleMs, failOn, only, skip, targets = [], namespace, selector } = options;
  const source = await loadEvidence([path]);
  try {
    const [before, after] = [
      kindsOf(report),
      kindsOf(await diagnose(source, { overrides, settleMs, failOn, only, skip })),
    ];
    // The replay cannot be narrowed by the old names, so it may see more than a narrowed run did.
    const gained = targets.length > 0 || namespace || selector ? [] : after.filter((code) => !before.includes(code));
    return [...before.filter((code) => !after.includes(code)), ...gained];
  } finally {
    await source.close();
  }
}

export async function diagnoseAndSave(
  request: EvidenceRequest,
  path: string,
  flags: SaveFlags,
  judging: RunOptions = {},
  onUnsaved?: (report: Report) => void,
): Promise<Report> {
  const { force = false, redact } = flags;
  const { checkDestination } = await import('../evidence/capture/destination.ts');
  const { startCapture } = await import('../evidence/capture/index.ts');
  // Before any pod is started.
  checkDestination(path, force);
  const redactor = redact ? (await import('../evidence/redact/index.ts')).redactorOf : undefined;
  const record = async ({ source, context, stopProgress }: OpenedEvidence, options: RunOptions): Promise<Report> => {
    const capture = await startCapture(source, path, { force, context, redact: redactor });
    try {
      const report = await diagnose(capture.source, options);
      request.io.signal.throwIfAborted();
      await capture.commit().catch((error: unknown) => {
        stopProgress();
        onUnsaved?.(report);
        throw error;
      });
      return report;
    } finally {
      await capture.discard();
    }
  };
  const { report, options } = await withEvidence({ ...request, wholeDumps: true }, async (evidence) => {
    const options = { ...evidence.options, ...judging };
    return { report: await record(evidence, options), options };
  });
  const changed = redact ? await changedByRedaction(path, report, options) : [];
  if (changed.length > 0) {
    request.io.stderr.write(
      `warning: ${plainText(path)} gives another result than the original for ${listed(changed)}\n`,
    );
  }
  return report;
}
