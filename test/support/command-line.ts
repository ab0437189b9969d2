// The program's command line, without the cost of a process.
import { split } from 'shlex';
import { buildProgram, normalize, runProgram } from '../../src/cli/program.ts';

function capturedIo() {
  const output = { stdout: '', stderr: '' };
  const stream = (name) => ({
    write(text) {
      output[name] += text;
      return true;
    },
  });
  const env = { KUBECONFIG: '/dev/null' };
  const { signal } = new AbortController();
  return { output, io: { stdin: {}, stdout: stream('stdout'), stderr: stream('stderr'), env, signal } };
}

export async function runInProcess(args) {
  const { io, output } = capturedIo();
  return { exitCode: await runProgram(args, io), ...output };
}

/** The words of a shell line, up to its first pipe, redirection or comment. */
export function argumentsOf(line) {
  return split(line.replace(/^((?:'[^']*'|"[^"]*"|\$\([^)]*\)|[^'"])*?)(?:\s(?:[|#<]|\d?>|&&)|[;)]).*$/s, '$1'));
}

/** Throws as the program would for bad usage, but runs nothing. Gives the subcommand's name. */
export function parseOnly(args) {
  const program = buildProgram(capturedIo().io, () => {});
  let name: string | undefined;
  for (const command of program.commands) {
    command.action(() => {
      name = command.name();
    });
  }
  try {
    program.parse(normalize(args, program), { from: 'user' });
  } catch (error) {
    if (error.exitCode !== 0) throw error;
  }
  return name;
}
