// The README and docs/ stay true: commands parse, --demo commands print what is shown, and links lead somewhere.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { ROOT } from '../support/cli.ts';
import { argumentsOf, parseOnly, runInProcess } from '../support/command-line.ts';

const FENCE = /^ *```(\w*)\n(.*?)^ *```$/gms;
const INVOCATION = /(?:^|[\s(/])(?:kubectl proxy-doctor|kubectl-proxy_doctor|npm start(?: --silent)? --) (.+)$/;

const read = (page) => readFileSync(join(ROOT, page), 'utf8');
const PAGES = [
  ...readdirSync(ROOT),
  ...readdirSync(join(ROOT, 'docs'), { recursive: true }).map((name) => `docs/${name}`),
].filter((page) => page.endsWith('.md'));

/** In a `console` block, a command follows `$ ` and its output follows it. */
function examplesOf(page) {
  return [...read(page).matchAll(FENCE)].flatMap(([, language, block]) => {
    const text = block.replaceAll('\\\n', ' ');
    const entries = { sh: text.split('\n'), bash: text.split('\n'), console: text.split(/^\$ /m) }[language] ?? [];
    return entries.flatMap((entry) => {
      const [line, ...shown] = entry.trimEnd().split('\n');
      const typed = line.trimStart().startsWith('#') ? undefined : INVOCATION.exec(line)?.[1];
      // What a pipe does to the output is not ours to check.
      return typed ? [{ page, typed, args: argumentsOf(typed), shown: / [|>]/.test(typed) ? [] : shown }] : [];
    });
  });
}

/** A line that is only `...` or `…` stands for any number of lines. */
function patternOf(shown) {
  const literal = (line) => `${line.trimEnd().replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')} *\n`;
  return new RegExp(`^${shown.map((line) => (/^\s*(\.\.\.|…)$/.test(line) ? '(?:.*\n)*?' : literal(line))).join('')}$`);
}

const examples = PAGES.flatMap(examplesOf);

test('every command that the pages show parses', () => {
  expect(examples.length).toBeGreaterThan(30);
  // A shell variable has no value to check here.
  for (const { page, typed, args } of examples.filter((example) => !example.args.join().includes('$'))) {
    expect.soft(() => parseOnly(args), `${page}: ${typed}`).not.toThrow();
  }
});

describe('with no cluster', () => {
  const runnable = examples.filter(
    ({ args }) => (args.includes('--demo') && args[0] !== 'ui') || args[0] === 'explain',
  );
  const home = process.cwd();
  let scratch: string;

  // Examples write files, and later ones read them.
  beforeAll(async () => {
    scratch = await mkdtemp(join(tmpdir(), 'docs-'));
    process.chdir(scratch);
  });
  afterAll(async () => {
    process.chdir(home);
    await rm(scratch, { recursive: true });
  });

  test('the README shows real output', () => {
    expect(runnable.some(({ page, shown }) => page === 'README.md' && shown.length > 5)).toBe(true);
  });

  test.each(runnable.map((example) => [example.page, example.typed, example]))(
    '%s: %s',
    async (_page, _typed, { args, shown }) => {
      const { exitCode, stdout, stderr } = await runInProcess(args);
      expect(exitCode, stderr).not.toBe(2);
      if (shown.length > 0 && !patternOf(shown).test(stdout)) expect(stdout).toBe(`${shown.join('\n')}\n`);
    },
  );
});

function anchorsOf(page) {
  return [
    ...read(page)
      .replace(FENCE, '')
      .matchAll(/^#+ (.*)$/gm),
  ].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

test('every relative link leads to a file, and to a heading in it', () => {
  const links = PAGES.flatMap((page) =>
    [
      ...read(page)
        .replace(FENCE, '')
        .replace(/`[^`\n]*`/g, '')
        .matchAll(/\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)/g),
    ].map(([, path, anchor]) => ({
      page,
      target: path === '' ? page : join(dirname(page), path),
      anchor,
    })),
  );
  const leads = ({ target, anchor }) =>
    existsSync(join(ROOT, target)) && (!anchor || !target.endsWith('.md') || anchorsOf(target).includes(anchor));
  expect(links.length).toBeGreaterThan(20);
  expect(links.filter((link) => !leads(link))).toEqual([]);
});
