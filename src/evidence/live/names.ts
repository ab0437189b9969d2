// Names for shell completion. kubectl's tables are far lighter than the objects, and it needs no client of ours.
import { execa } from 'execa';

/** A key press is waiting. */
const TIMEOUT_MS = 5000;

/** The rows of what kubectl prints, split into columns. None when it fails, since a completion has no way to say so. */
export async function kubectlRows(args: string[], env: NodeJS.ProcessEnv, signal: AbortSignal): Promise<string[][]> {
  const { failed, stdout } = await execa('kubectl', args, {
    env,
    stdin: 'ignore',
    stderr: 'ignore',
    reject: false,
    timeout: TIMEOUT_MS,
    cancelSignal: signal,
  });
  return failed || stdout === '' ? [] : stdout.split('\n').map((line) => line.trim().split(/\s{2,}/));
}
