import { Command } from 'commander';
import { areaOf, FINDING_CODES } from '../../analysis/catalogue/index.ts';
import { AREAS } from '../../analysis/types.ts';
import { DoctorError } from '../../base/errors.ts';
import { isDataFormat, renderData } from '../../base/serialize.ts';
import { didYouMean, nearest } from '../../base/suggest.ts';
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
    const codes = FINDING_CODES.filter(
      (code) => name === undefined || code === name || areaOf(code) === name.replace(/-\*?$/, ''),
    );
    if (codes.length === 0) {
      const hint =
        didYouMean(nearest(name ?? '', [...AREAS, ...FINDING_CODES])) ?? 'kubectl proxy-doctor explain lists them.';
      throw new DoctorError('usage', `"${typed}" is neither a finding code nor an area`, hint);
    }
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
