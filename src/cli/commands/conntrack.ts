import { Command } from 'commander';
import { withEvidence } from '../evidence.ts';
import { addEvidenceFlags, type EvidenceFlags, TARGETS } from '../flags.ts';
import { addReportFlags, judgingOptions, printReport, type ReportFlags } from '../report.ts';
import type { Subcommand } from '../subcommand.ts';
import { checkDeleteFlags, type DeleteFlags, deleteFlows } from './delete-flows.ts';

export const conntrackCommand: Subcommand<EvidenceFlags & ReportFlags & DeleteFlags> = {
  define: () =>
    addEvidenceFlags(
      addReportFlags(
        new Command('conntrack')
          .description('Find UDP flows that are pinned to the wrong place')
          .argument(...TARGETS)
          .option('--delete', 'show the stale flows, ask, then delete exactly those')
          .option('-y, --yes', 'with --delete: do not ask')
          .option('--dry-run', 'with --delete: only show what would be deleted'),
      ),
    ),
  examples: [
    ['conntrack kube-system/kube-dns', 'Find stale DNS flows on every node'],
    ['conntrack 10.96.0.53:53/udp', 'Find what a deleted Service left behind'],
    ['conntrack shop/dns --node node-1 --delete', 'Delete the stale flows of one Service on one node'],
  ],
  async run(targets, flags, io) {
    const { diagnose } = await import('../../run/diagnose.ts');
    checkDeleteFlags(targets, flags);
    if (flags.delete) return printReport(await deleteFlows(targets, flags, io), flags, io);
    const report = await withEvidence({ targets, flags, io }, ({ source, options }) =>
      diagnose(source, { ...options, ...judgingOptions(flags), areas: ['conntrack'] }),
    );
    return printReport(report, flags, io);
  },
};
