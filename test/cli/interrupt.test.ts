import { execa } from 'execa';
import { expect, it } from 'vitest';
import { ROOT } from '../support/cli.ts';

/** The work never ends by itself, and tells nobody of a signal. */
const PROGRAM = `
  import { writeSync } from 'node:fs';
  import { interruptibleCompute } from './src/cli/interrupt.ts';
  const stop = new AbortController();
  process.on('SIGINT', () => stop.abort());
  const endless = () => {
    writeSync(1, 'busy\\n');
    for (;;) try { JSON.stringify([]); } catch {}
  };
  await interruptibleCompute(stop.signal)(endless).catch(() => console.log('cleaned up', stop.signal.aborted));
`;

it('ends a computation on Ctrl-C, and lets the command clean up', async () => {
  const args = ['--import', 'tsx', '--input-type=module', '--eval', PROGRAM];
  const child = execa(process.execPath, args, { cwd: ROOT, timeout: 50_000, killSignal: 'SIGKILL' });
  child.stdout.once('data', () => child.kill('SIGINT'));
  expect((await child).stdout).toBe('busy\ncleaned up true');
});
