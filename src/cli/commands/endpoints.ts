import { Command } from 'commander';
import { withEvidence } from '../evidence.ts';
import { addConnectionFlags, addSavedFlags, addServiceFlags, type EvidenceFlags, TARGETS } from '../flags.ts';
import { addReportFlags, judgingOptions, printReport, type ReportFlags } from '../report.ts';
import type { Subcommand } from '../subcommand.ts';

export const endpointsCommand: Subcommand<EvidenceFlags & ReportFlags> = {
  define() {
    const command = new Command('endpoints')
      .description('Show which endpoints are ready, and why not')
      .argument(...TARGETS);
    return addConnectionFlags(addSavedFlags(addServiceFlags(addReportFlags(command))));
  },
  examples: [
    ['endpoints -n shop', 'Check one namespace, with no more than the view role'],
    ['endpoints shop/web -o wide', "List one Service's endpoints"],
  ],
  async run(targets, flags, io) {
    const { diagnoseEndpoints } = await import('../../run/endpoints.ts');
    const report = await withEvidence({ targets, flags, io, depth: 'objects' }, ({ source, options }) =>
      diagnoseEndpoints(source, { ...options, ...judgingOptions(flags) }),
    );
    return printReport(report, flags, io);
  },
};
