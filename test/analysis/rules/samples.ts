import { readdirSync, readFileSync } from 'node:fs';
import { sourceFromFiles } from '../../../src/evidence/files/index.ts';
import { fixture } from '../../support/cli.ts';

export const foreign = (name) => readFileSync(fixture(`foreign/${name}`), 'utf8');

export const FOREIGN_STYLES = readdirSync(fixture('foreign')).filter((name) => /\.(rules|nft)$/.test(name));

/** A `-A` line for each rule, in a dump of one table. */
export function dump(table, ...rules) {
  const chains = [...new Set(rules.map((rule) => rule.split(' ')[0]))];
  const declared = chains.map((chain) => `:${chain} ${/^[A-Z]+$/.test(chain) ? 'ACCEPT' : '-'} [0:0]`);
  return [`*${table}`, ...declared, ...rules.map((rule) => `-A ${rule}`), 'COMMIT', ''].join('\n');
}

export function filesOf(folder, node) {
  const names = ['cluster', `nodes/${node}`].flatMap((dir) =>
    readdirSync(`${folder}/${dir}`).map((name) => `${dir}/${name}`),
  );
  return Object.fromEntries(names.map((name) => [name, readFileSync(`${folder}/${name}`, 'utf8')]));
}

/** One node of a sample. Each edit is a file's new text, or `[pattern, replacement]`, or a function of the old text. */
export function sample(n, edits = {}, name = 'healthy') {
  const files = filesOf(fixture(`samples/${name}`), `node-${n}`);
  for (const [file, edit] of Object.entries(edits)) {
    const path = file === 'objects' ? 'cluster/objects.json' : `nodes/node-${n}/${file}.txt`;
    const old = files[path] ?? '';
    files[path] = typeof edit === 'string' ? edit : Array.isArray(edit) ? old.replace(...edit) : edit(old);
    if (files[path] === old) throw new Error(`The edit of ${file} changes nothing`);
  }
  return sourceFromFiles(files);
}

export const inLegacy = (text) => ({ 'iptables-legacy-save': text });
export const inNft = (text) => ({ 'nft-list-ruleset': (old) => `${old}\n${text}` });
