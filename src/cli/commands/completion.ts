import { Argument, Command } from 'commander';
import { completeWords } from '../completion/candidates.ts';
import { COMPLETION_SCRIPTS } from '../completion/scripts.ts';
import { addConnectionFlags } from '../flags.ts';
import { EXIT, type Io } from '../io.ts';
import type { Subcommand } from '../subcommand.ts';

/** The last line of an answer, in kubectl's protocol. */
const OFFER_FILES = ':0';
const NO_FILES = ':4';

export const completionCommand: Subcommand = {
  define: () =>
    new Command('completion')
      .description('Print a script that completes commands, flags and names')
      .addArgument(
        new Argument('<shell>', 'your shell, or kubectl for the file that kubectl itself looks for').choices(
          Object.keys(COMPLETION_SCRIPTS),
        ),
      ),
  examples: [
    ['completion bash >> ~/.bashrc', "Complete in bash, after kubectl's own completion is loaded"],
    ['completion fish > ~/.config/fish/conf.d/proxy-doctor.fish', 'Complete in fish'],
    [
      'completion kubectl > ~/.krew/bin/kubectl_complete-proxy_doctor',
      "Or let kubectl's completion do it in any shell; then chmod +x the file",
    ],
  ],
  async run([shell], _flags, io) {
    io.stdout.write(COMPLETION_SCRIPTS[shell as keyof typeof COMPLETION_SCRIPTS]);
    return EXIT.healthy;
  },
};

/** Answers `__complete WORD...`, which the scripts run. The words are unfinished, so commander never sees them. */
export async function answerCompletion(program: Command, words: string[], io: Io): Promise<number> {
  const connection = addConnectionFlags(new Command()).options.flatMap(({ long }) => long ?? []);
  const completion = await completeWords(program, words, async (kind, flags, typed) =>
    (await import('../completion/names.ts')).lookUpNames({ kind, flags, typed }, connection, io),
  );
  const lines =
    completion === 'files'
      ? [OFFER_FILES]
      : [...completion.map(({ value, description }) => (description ? `${value}\t${description}` : value)), NO_FILES];
  io.stdout.write(`${lines.join('\n')}\n`);
  return EXIT.healthy;
}
