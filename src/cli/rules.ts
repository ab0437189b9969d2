import { Command, Option } from 'commander';
import type { NodeContext } from '../checks/types.ts';
import { DoctorError } from '../errors.ts';
import { expectedRules } from '../expect/index.ts';
import { DATA_FORMATS, isDataFormat, renderData } from '../report/data.ts';
import { PART_NAMES, type PartName, partsOf, type RulesReport, renderPart, renderRules } from '../report/rules.ts';
import { plainText, terminalOf } from '../report/terminal.ts';
import { openRun, type Run, readContext } from '../run/open.ts';
import { listed } from '../util.ts';
import { withEvidence } from './evidence.ts';
import { addEvidenceFlags, type EvidenceFlags, outputOption, TARGETS } from './flags.ts';
import { EXIT } from './io.ts';
import type { Subcommand } from './subcommand.ts';

interface RulesFlags extends EvidenceFlags {
  output: string;
  part?: PartName;
}

function onlyNode({ nodes, gap, cluster }: Run): string {
  const unlisted = cluster.gaps.Service ?? cluster.gaps.EndpointSlice;
  if (unlisted) {
    const code = unlisted.reasonCode === 'forbidden' ? 'forbidden' : 'bad-input';
    throw new DoctorError(code, 'Rules cannot be worked out without Services and EndpointSlices', unlisted.reason);
  }
  if (nodes.length === 1) return nodes[0] as string;
  const hint = nodes.length > 0 ? `Choose one of ${listed(nodes, 5)}.` : gap?.reason;
  throw new DoctorError('usage', 'Rules differ from node to node: name one with --node', hint);
}

function reportOf(context: NodeContext, part: PartName | undefined): RulesReport {
  const { state, profile, scope } = context;
  const mode = profile.mode ?? 'iptables';
  const all = partsOf(expectedRules(context, (port) => scope.includes(port.service, port)));
  const parts = all.filter(({ name }) => name === (part ?? name));
  if (parts.length === 0) {
    const hint = `Its parts are ${listed(
      all.map(({ name }) => name),
      PART_NAMES.length,
    )}.`;
    throw new DoctorError('usage', `${state.node} has no ${part} part in ${mode} mode`, hint);
  }
  const { release, configSource } = profile;
  return { schemaVersion: 1, node: state.node, mode, version: release.text, configSource, parts };
}

function guessesOf({ profile }: NodeContext): string[] {
  if (profile.replacement && !profile.mode)
    return [`${profile.replacement} serves this node; these would be kube-proxy's rules`];
  return [
    ...(profile.mode ? [] : ["kube-proxy's mode is unknown, so iptables is assumed; --proxy-mode sets it"]),
    ...(profile.releaseSource === 'inferred'
      ? [`${profile.release.text} is a guess; --proxy-version sets the release`]
      : []),
    ...(profile.configSource === 'inferred' ? ["kube-proxy's configuration is a guess; --proxy-config gives it"] : []),
  ];
}

export const rulesCommand: Subcommand<RulesFlags> = {
  define: () =>
    addEvidenceFlags(
      new Command('rules')
        .description('Print the rules that kube-proxy should have written on one node')
        .argument(...TARGETS)
        .addOption(new Option('--part <name>', "one tool's rules alone, ready to load").choices(PART_NAMES))
        .addOption(outputOption(['text', ...DATA_FORMATS])),
    ),
  examples: [
    ['rules shop/web --node node-1', "Show one Service's rules, with the chains that lead to them"],
    ['rules --node node-1 --part iptables', 'Print what iptables-restore takes'],
  ],
  async run(targets, flags, io) {
    const context = await withEvidence({ targets, flags, io }, async ({ source, options }) => {
      const run = await openRun(source, options);
      return readContext(run, onlyNode(run));
    });
    const report = reportOf(context, flags.part);
    for (const guess of guessesOf(context)) io.stderr.write(`warning: ${plainText(guess)}\n`);
    if (isDataFormat(flags.output)) io.stdout.write(renderData(report, flags.output));
    else if (flags.part) io.stdout.write(report.parts.map(renderPart).join(''));
    else io.stdout.write(renderRules(report, terminalOf(io.stdout, io.env)));
    return EXIT.healthy;
  },
};
