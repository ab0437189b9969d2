import { writeFile } from 'node:fs/promises';
import { expect, it } from 'vitest';
import { ROOT } from '../support/cli.ts';
import { lacks, openTerminal } from '../support/tmux.ts';

it.skipIf(lacks('tmux'))('progress at the top of the screen leaves nothing in the scrollback', async () => {
  const terminal = await openTerminal();
  await writeFile(
    `${terminal.home}/run.mts`,
    `import { showProgress } from '${ROOT}src/cli/output/progress.ts';
    process.stdout.write('\\x1b[H\\x1b[2J');
    const progress = showProgress(process);
    progress.listener('node-1', 'reading');
    process.stdin.once('data', () => {
      progress.stop();
      console.log('the', 'report');
      process.exit(0);
    });`,
  );
  await terminal.run(`cd ${ROOT} && node_modules/.bin/tsx ~/run.mts`);
  await terminal.shows(/1 node: 1 reading \((?:[2-9]|\d\d) s\)/);
  await terminal.keys('x', 'C-d');
  await terminal.shows('the report');
  expect(await terminal.screen('-S', '-')).not.toContain('reading');
});
