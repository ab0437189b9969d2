import { Command } from 'commander';
import { type DataFormat, renderData } from '../../base/serialize.ts';
import type { CleanedPod } from '../../evidence/live/cleanup.ts';
import type { ConnectionFlags } from '../../evidence/live/types.ts';
import { addConnectionFlags, outputOption } from '../flags.ts';
import { EXIT } from '../io.ts';
import { plainText } from '../output/terminal.ts';
import type { Subcommand } from '../subcommand.ts';

interface CleanupFlags extends ConnectionFlags {
  debugNamespace?: string;
  all?: boolean;
  dryRun?: boolean;
  output: 'text' | DataFormat;
}

function describe({ namespace, name, node, outcome, error }: CleanedPod): string {
  const pod = `${namespace}/${name} on ${node}`;
  return {
    removed: `Removed ${pod}`,
    'would-remove': `Would remove ${pod}`,
    'in-use': `Kept ${pod}: a run on this machine is using it. --all removes it too.`,
    failed: `Could not remove ${pod}: ${error}`,
  }[outcome];
}

export const cleanupCommand: Subcommand<CleanupFlags> = {
  define: () =>
    addConnectionFlags(
      new Command('cleanup')
        .description('Remove debug pods that a killed run left behind')
        .option('-n, --namespace <name>', 'look only here (default: every namespace)')
        .option('--debug-namespace <name>', 'the same as --namespace')
        .option('--all', 'also the pods of runs that are still going on this machine')
        .option('--dry-run', 'only list them')
        .addOption(outputOption(['text', 'json', 'yaml'])),
    ),
  examples: [
    ['cleanup', 'Remove the leftovers in every namespace'],
    ['cleanup --dry-run', 'See what would be removed'],
  ],
  async run(_args, flags, { env, signal, stdout }) {
    const { cleanUp } = await import('../../evidence/live/cleanup.ts');
    const { all, dryRun, output } = flags;
    const asked = flags.debugNamespace ?? flags.namespace;
    const { pods, namespace } = await cleanUp({ connection: flags, namespace: asked, all, dryRun, env, signal });
    const lines =
      pods.length > 0
        ? pods.map(describe)
        : [`No debug pod in ${namespace ? `namespace ${namespace}` : 'any namespace'}.`];
    stdout.write(
      output === 'text'
        ? `${lines.map(plainText).join('\n')}\n`
        : renderData({ schemaVersion: 1, namespace, pods }, output),
    );
    return pods.some(({ outcome }) => outcome === 'failed') ? EXIT.error : EXIT.healthy;
  },
};
