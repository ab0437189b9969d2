// Diagnoses readings of routing that are already at hand, and keeps them as small differences from a healthy one.
import { reprint } from '../../src/evidence/capture/reprint.ts';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { parseReading } from '../../src/evidence/reading.ts';
import { diagnose } from '../../src/run/diagnose.ts';

/** `nodes` holds the text of each kind of evidence, for each node. */
export function readingOf(node, texts) {
  const outputs = Object.entries(texts).map(([kind, text]) => ({ name: kind, kind, text }));
  const gaps = texts.fdb === undefined ? { fdb: { reasonCode: 'tool-missing', reason: 'No ip.' } } : {};
  return { node, origin: 'capture', via: 'debug-pod', outputs, gaps, notes: [] };
}

export function diagnoseRouting({ objects, nodes }, options = {}) {
  const source = sourceFromFiles({ 'cluster/objects.json': JSON.stringify({ kind: 'List', items: objects }) }, {});
  const unread = new Map(Object.entries(nodes));
  const nextReading = async (node) => {
    const texts = unread.get(node);
    unread.delete(node);
    return texts && readingOf(node, texts);
  };
  const { cluster, nextLook, release, close, notes } = source;
  const bound = Object.entries({ cluster, nextLook, release, close }).map(([name, method]) => [
    name,
    method.bind(source),
  ]);
  return diagnose({ ...Object.fromEntries(bound), notes, savedNodes: Object.keys(nodes), nextReading }, options);
}

export const pathFindings = (report) =>
  report.findings.filter(({ code, severity }) => code.startsWith('path-') && severity !== 'info');

export const named = (report) => pathFindings(report).map(({ code, nodes }) => `${code} on ${nodes}`);

/** One route, device or entry each, under `NODE KIND`. Those that play no part are left out. */
export function entriesOf(nodes) {
  return Object.entries(nodes).flatMap(([node, texts]) =>
    reprint(parseReading(readingOf(node, texts))).outputs.flatMap(({ kind, text }) =>
      text
        .trimEnd()
        .split(/\n(?=\S)/)
        .filter(
          (entry) =>
            entry && !/fe80:|^broadcast|^ff0|^224\.|dst=198.18.0.1 |(STALE|DELAY|REACHABLE|NOARP)$/.test(entry),
        )
        .map((entry) => `${node} ${kind} ${entry.replace(/^\d+: (?=\S+: <)/, '1: ')}`),
    ),
  );
}

export function changesOf(healthy, entries) {
  return {
    without: healthy.filter((entry) => !entries.includes(entry)),
    with: entries.filter((entry) => !healthy.includes(entry)),
  };
}

export function nodesOf(healthy, changes = { without: [], with: [] }) {
  const nodes = {};
  for (const entry of [...healthy.filter((each) => !changes.without.includes(each)), ...changes.with]) {
    const [, node, kind, text] = /^(\S+) (\S+) (.*)$/s.exec(entry);
    nodes[node] ??= { neighbours: '', fdb: '', conntrack: '' };
    nodes[node][kind] = `${nodes[node][kind] ?? ''}${text}\n`;
  }
  // Policy rules are listed by family and priority.
  const order = (rule) => Number.parseInt(rule, 10) + (/from \S*:/.test(rule) ? 100_000 : 0);
  for (const texts of Object.values(nodes)) {
    const rules = texts['routing-rules'].trimEnd().split('\n');
    texts['routing-rules'] = `${rules.sort((left, right) => order(left) - order(right)).join('\n')}\n`;
  }
  return nodes;
}
