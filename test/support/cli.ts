import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { parseOutput } from './schema.ts';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const PROGRAM = `${ROOT}bin/kubectl-proxy_doctor`;

export const fixture = (path) => `${ROOT}test/fixtures/${path}`;

/** Runs the built program with no cluster in reach. */
export function runProgram(args, options = {}) {
  return execa(PROGRAM, args, {
    reject: false,
    ...options,
    env: { KUBECONFIG: '/dev/null', KUBERNETES_SERVICE_HOST: undefined, ...options.env },
  });
}

/** Runs the built program with `-o json`. */
export async function runJson(args, options = {}) {
  const result = await runProgram([...args, '-o', 'json'], options);
  return { exitCode: result.exitCode, stderr: result.stderr, report: parseOutput(args, result.stdout) };
}
