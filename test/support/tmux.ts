// A real terminal for tests: one tmux server, on a socket of its own, for each test.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa, execaSync } from 'execa';
import { onTestFinished, vi } from 'vitest';

/** For `test.skipIf`. Under CI a missing program fails the test instead. */
export function lacks(...programs) {
  return !process.env.CI && programs.some((name) => execaSync('which', [name], { reject: false }).failed);
}

export const PROMPT = 'ready>';
const BASH = ['bash', '--norc', '--noprofile'];

export async function openTerminal({ columns = 80, rows = 24, env = {}, shell = BASH } = {}) {
  const home = await mkdtemp(join(tmpdir(), 'terminal-'));
  const clean = { PATH: process.env.PATH, HOME: home, LANG: 'C.UTF-8', KUBECONFIG: '/dev/null', SHELL: '/bin/sh' };
  const tmux = async (...args) => {
    const options = { cwd: home, extendEnv: false, env: { ...clean, PS1: `${PROMPT} `, ...env } };
    return (await execa('tmux', ['-u', '-f', '/dev/null', '-S', join(home, '.socket'), ...args], options)).stdout;
  };
  await tmux('new-session', '-d', '-x', `${columns}`, '-y', `${rows}`, ...shell, ';', 'set', 'status', 'off');
  onTestFinished(async () => {
    await tmux('kill-server').catch(() => {});
    await rm(home, { recursive: true, force: true, maxRetries: 5 });
  });

  const terminal = {
    home,
    tmux,
    /** `-e` keeps colours, and `-J` joins the lines that the terminal wrapped. */
    screen: (...flags) => tmux('capture-pane', '-p', ...flags),
    keys: (...keys) => tmux('send-keys', ...keys),
    type: (text) => tmux('send-keys', '-l', '--', text),
    run: (line) => terminal.type(`${line}\n`),
    resize: (width, height) => tmux('resize-window', '-x', `${width}`, '-y', `${height}`),
    ask: (format) => tmux('display', '-p', format),
    /** Resolves to the screen, once it holds the text or matches the pattern. */
    shows: (wanted, ...flags) =>
      vi.waitFor(
        async () => {
          const screen = await terminal.screen(...flags);
          if (typeof wanted === 'string' ? screen.includes(wanted) : wanted.test(screen)) return screen;
          throw new Error(`The screen does not show ${wanted}:\n${screen}`);
        },
        { timeout: 50_000, interval: 50 },
      ),
  };
  return terminal;
}
