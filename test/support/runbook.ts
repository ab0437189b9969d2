import { readFileSync } from 'node:fs';
import { ROOT } from './cli.ts';

/** The commands of a page in docs/runbooks. Those before the first heading set variables for all the steps. */
function readRunbook(name) {
  const commandsOf = (text) => [...text.matchAll(/^```sh\n(.*?)^```$/gms)].map(([, block]) => block).join('');
  const [opening, ...sections] = readFileSync(`${ROOT}docs/runbooks/${name}.md`, 'utf8').split(/^## /m);
  return new Map(sections.map((text) => [text.split('\n')[0], commandsOf(opening) + commandsOf(text)]));
}

/** Runs a runbook's steps against a lab as a person would: in one folder, stopping at the first failure. */
export async function openRunbook(lab, name) {
  const steps = readRunbook(name);
  const notRun = new Set(steps.keys());
  const folder = await lab.scratch();
  return {
    folder,
    notRun: () => [...notRun],
    /** Throws unless the step ends with `exitCode`. Returns all that it printed. */
    async run(heading, exitCode = 0, { typed = '' } = {}) {
      if (!steps.has(heading)) throw new Error(`${name}.md has no step "${heading}"`);
      notRun.delete(heading);
      // Someone who types needs a terminal, which script(1) provides.
      const shell = typed
        ? ['script', '-qec', 'bash -eo pipefail -c "$STEP"', '/dev/null']
        : ['bash', '-c', 'set -eo pipefail; eval "$STEP"'];
      const env = { PATH: lab.path, STEP: steps.get(heading), SHELL: '/bin/sh', NO_COLOR: '1' };
      const result = await lab.spawn('cp', shell[0], shell.slice(1), {
        cwd: folder,
        env,
        input: typed,
        all: true,
        reject: false,
      });
      if (result.exitCode !== exitCode) throw new Error(`"${heading}" exited ${result.exitCode}:\n${result.all}`);
      return result.all;
    },
  };
}
