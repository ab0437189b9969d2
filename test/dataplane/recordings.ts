import { readdirSync, readFileSync } from 'node:fs';
import { relative } from 'node:path';
import { expectationOf } from '../../src/dataplane/kube-proxy/expect/index.ts';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { printIptables } from '../../src/kernel/iptables/print.ts';
import { openRun, readContext } from '../../src/run/open.ts';
import { fixture } from '../support/cli.ts';

export type Files = Record<string, string>;

export function filesOf(recording: string): Files {
  const root = fixture(`recordings/${recording}`);
  const entries = readdirSync(root, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const paths = entries.map(({ parentPath, name }) => `${parentPath}/${name}`);
  return Object.fromEntries(paths.map((path) => [relative(root, path), readFileSync(path, 'utf8')]));
}

/** The longest of the files that are named so. */
export function pathOf(files: Files, name: RegExp): string {
  const named = Object.keys(files).filter((each) => name.test(each));
  if (named.length === 0) throw new Error(`No file is named like ${name}`);
  return named.reduce((best, each) => (files[each].length > files[best].length ? each : best));
}

/** Fails when the edit changes nothing, so that no test passes by accident. */
export function edited(files: Files, name: RegExp, edit: (text: string) => string): Files {
  const path = pathOf(files, name);
  const text = edit(files[path]);
  if (text === files[path]) throw new Error(`The edit left ${path} as it was`);
  return { ...files, [path]: text };
}

export function without(files: Files, name: RegExp): Files {
  return Object.fromEntries(Object.entries(files).filter(([path]) => !name.test(path)));
}

export function withObjects(files: Files, edit: (items) => unknown[]): Files {
  return edited(files, /objects/, (text) => JSON.stringify({ kind: 'List', items: edit(JSON.parse(text).items) }));
}

export async function contextOf(files: Files, options = {}) {
  const run = await openRun(sourceFromFiles(files), options);
  return readContext(run, run.nodes[0]);
}

export const expectationFor = async (files: Files, options = {}) => expectationOf(await contextOf(files, options));

export const faults = ({ differences }) => differences.filter(({ residue }) => !residue);

export const blamed = (expectation): string[] =>
  [...new Set<string>(faults(expectation).flatMap(({ owners }) => owners.map(({ service }) => service)))].sort();

export const changedLines = (differences): string[] =>
  differences.flatMap(({ lines }) => lines.filter(({ sign }) => sign !== ' ').map(({ sign, text }) => sign + text));

export function spelledRules({ iptables, nftables }): string[] {
  const chains = nftables.flatMap(({ chains }) => [...chains]);
  return [
    ...iptables.flatMap(printIptables),
    ...chains.flatMap(([name, { rules }]) => rules.map((rule) => `${name} ${rule}`)),
  ];
}
