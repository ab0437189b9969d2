import { Command } from 'commander';
import { renderData } from '../../base/serialize.ts';
import { VERSION } from '../../base/version.ts';
import { outputOption } from '../flags.ts';
import { EXIT } from '../io.ts';
import type { Subcommand } from '../subcommand.ts';

export const versionCommand: Subcommand<{ output: 'text' | 'json' | 'yaml' }> = {
  define: () =>
    new Command('version').description('Print the version').addOption(outputOption(['text', 'json', 'yaml'])),
  examples: [['version -o json', 'Give a script the version']],
  async run(_args, { output }, io) {
    const data = { schemaVersion: 1, version: VERSION };
    io.stdout.write(output === 'text' ? `kubectl proxy-doctor ${VERSION}\n` : renderData(data, output));
    return EXIT.healthy;
  },
};
