// What `diff` prints: expected against actual rules, as a unified diff for each node.

import { counted, groupBy, listed } from '../../base/util.ts';
import type { PrintedLine } from '../../dataplane/kube-proxy/compare/line.ts';
import type { Residue } from '../../dataplane/kube-proxy/expect/types.ts';
import type { DiffEntry, DiffReport, NodeDiff } from '../../run/contract/diff.ts';
import { paint, plainText, type Style, type Terminal } from './terminal.ts';

const CONTEXT_LINES = 3;
const SIGN_STYLES: Record<PrintedLine['sign'], Style[]> = { '-': ['red'], '+': ['green'], ' ': [] };

const RESIDUES: Record<Residue, string> = {
  draining: 'draining',
  unreferenced: 'nothing leads here',
  probe: "kube-proxy's probe",
  excluded: 'within excludeCIDRs',
  'repeated-jump': 'a repeated jump',
  contested: 'another Service claims the same frontend',
  'in-flight': 'being updated',
};

function titleOf({ tool, family, table, name, services, residue }: DiffEntry): string {
  const place = [tool, family, tool === 'iptables' ? table : undefined, name].filter(Boolean).join(' ');
  return `${place}${services.length > 0 ? ` (${listed(services)})` : ''}${residue ? ` harmless: ${RESIDUES[residue]}` : ''}`;
}

function withinContext(lines: PrintedLine[]): PrintedLine[] {
  return lines.filter((_, at) =>
    lines.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some(({ sign }) => sign !== ' '),
  );
}

function renderNode({ node, mode, version }: NodeDiff, entries: DiffEntry[], terminal: Terminal): string[] {
  const proxy = mode ? `\t${mode} mode, kube-proxy ${plainText(version ?? '')}` : '';
  const text = [`--- expected/${plainText(node)}${proxy}`, `+++ actual/${plainText(node)}`].map((line) =>
    paint(terminal, 'bold', line),
  );
  // Lines are numbered as if the hunks were all there is, which keeps the output a valid diff.
  const used = { '-': 0, '+': 0 };
  for (const entry of entries) {
    const lines = withinContext(entry.lines);
    const range = (side: '-' | '+'): string => {
      const count = lines.filter(({ sign }) => sign === side || sign === ' ').length;
      used[side] += count;
      return `${side}${used[side] - Math.max(0, count - 1)},${count}`;
    };
    text.push(paint(terminal, 'cyan', `@@ ${range('-')} ${range('+')} @@ ${plainText(titleOf(entry))}`));
    for (const line of lines) text.push(paint(terminal, SIGN_STYLES[line.sign], line.sign + plainText(line.text)));
  }
  return text;
}

/** Empty when nothing differs. */
export function renderDiff({ nodes }: DiffReport, options: Terminal & { wide: boolean }): string {
  return nodes
    .flatMap((node) => {
      const entries = node.differences.filter(({ residue }) => options.wide || !residue);
      return entries.length > 0 ? `${renderNode(node, entries, options).join('\n')}\n` : [];
    })
    .join('');
}

/** What the diff itself cannot say. */
export function renderDiffNotes({ status, nodes, notes }: DiffReport, wide: boolean): string {
  const unchecked = groupBy(
    nodes.filter(({ state }) => state !== 'checked'),
    ({ state, reason }) => `${state === 'not-checked' ? 'Not fully compared' : 'Nothing to compare'}: ${reason}`,
  );
  const harmless = nodes.reduce((sum, node) => sum + node.differences.filter(({ residue }) => residue).length, 0);
  const checked = nodes.filter(({ state }) => state === 'checked');
  return [
    ...notes,
    ...[...unchecked].map(([reason, where]) => `${listed(where.map(({ node }) => node))}: ${reason}`),
    ...(status !== 'problems' && checked.length > 0 ? [`No differences on ${counted(checked.length, 'node')}.`] : []),
    ...(harmless > 0 && !wide ? [`${counted(harmless, 'harmless leftover')} left out; -o wide shows all.`] : []),
  ]
    .map((line) => `${plainText(line)}\n`)
    .join('');
}
