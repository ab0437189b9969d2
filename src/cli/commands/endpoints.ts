import { Command } from 'commander';
import { endpointRows } from '../../analysis/endpoint-rows.ts';
import { viewOf } from '../../model/view.ts';
import { diagnoseRun } from '../../run/diagnose.ts';
import { openRun } from '../../run/open.ts';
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
    const report = await withEvidence({ targets, flags, io, apiOnly: true }, async ({ source, options }) => {
      const run = await openRun(source, {
        ...options,
        ...judgingOptions(flags),
        areas: ['endpoints', 'service'],
        apiOnly: true,
      });
      const findings = await diagnoseRun(run);
      // As they are after the last look, so that the table agrees with the findings.
      const cluster = { ...viewOf(await source.cluster()), time: run.cluster.time };
      return { ...findings, endpoints: endpointRows({ cluster, scope: run.scope }) };
    });
    return printReport(report, flags, io);
  },
};
