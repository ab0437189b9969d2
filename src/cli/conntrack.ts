import { Command } from 'commander';
import { diagnose } from '../run/diagnose.ts';
import { withEvidence } from './evidence.ts';
import { addEvidenceFlags, type EvidenceFlags, TARGETS } from './flags.ts';
import { addReportFlags, judgingOptions, printReport, type ReportFlags } from './report.ts';
import type { Subcommand } from './subcommand.ts';

export const conntrackCommand: Subcommand<EvidenceFlags & ReportFlags> = {
  define: () =>
    addEvidenceFlags(
      addReportFlags(
        new Command('conntrack').description('Find UDP flows that are pinned to the wrong place').argument(...TARGETS),
      ),
    ),
  examples: [
    ['conntrack kube-system/kube-dns', 'Find stale DNS flows on every node'],
    ['conntrack 10.96.0.53:53/udp', 'Find what a deleted Service left behind'],
  ],
  async run(targets, flags, io) {
    const report = await withEvidence({ targets, flags, io }, ({ source, options }) =>
      diagnose(source, { ...options, ...judgingOptions(flags), areas: ['conntrack'] }),
    );
    return printReport(report, flags, io);
  },
};
