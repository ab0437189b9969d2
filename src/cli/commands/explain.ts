import { Command } from 'commander';
import { FINDING_CODES } from '../../analysis/catalogue/index.ts';
import { isDataFormat, renderData } from '../../base/serialize.ts';
import { codesNamed } from '../../run/filter.ts';
import { outputOption } from '../flags.ts';
import { EXIT } from '../io.ts';
import { explanationOf, renderCodeList, renderExplanation, renderExplanationMarkdown } from '../output/explain.ts';
import { terminalOf } from '../output/terminal.ts';
import type { Subcommand } from '../subcommand.ts';

const FORMATS = ['text', 'wide', 'json', 'yaml', 'markdown'] as const;

export const explainCommand: Subcommand<{ output: (typeof FORMATS)[number] }> = {
  define: () =>
    new Command('explain')
      .description('Say what a finding means, and what to do about it')
      .argument('[code]', 'a finding code, or an area such as conntrack (default: list all codes)')
      .addOption(outputOption(FORMATS)),
  examples: [
    ['explain', 'List the finding codes'],
    ['explain conntrack-stale-udp', 'Read about one'],
  ],
  async run([typed], { output }, io) {
    const name = typed?.toLowerCase();
    const codes = typed === undefined ? FINDING_CODES : [...codesNamed([typed])];
    const explanations = codes.map(explanationOf);
    const terminal = terminalOf(io.stdout, io.env);
    if (isDataFormat(output)) io.stdout.write(renderData({ schemaVersion: 1, codes: explanations }, output));
    else if (output === 'markdown')
      io.stdout.write(explanations.map((each) => renderExplanationMarkdown(each)).join('\n'));
    else if (output === 'wide' || codes[0] === name)
      io.stdout.write(explanations.map((each) => renderExplanation(each, terminal)).join('\n'));
    else io.stdout.write(renderCodeList(explanations, terminal));
    return EXIT.healthy;
  },
};
