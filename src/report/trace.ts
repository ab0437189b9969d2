// A trace as a tree: the steps that outcomes share are drawn once, and the tree forks where they part.
import type { Trace, TraceOutcome, TraceStep } from '../checks/trace/types.ts';
import { formatSocket } from '../net/socket.ts';
import { groupBy } from '../util.ts';
import { clip, paint, plainText, type Style, type Terminal, wrapText } from './terminal.ts';

export interface TraceOptions extends Terminal {
  /** Shows rules whole, with their comments, and every branch. */
  wide?: boolean;
}

const VERDICT_STYLES: Record<TraceOutcome['verdict'], Style> = {
  forward: 'green',
  reject: 'red',
  drop: 'red',
  untouched: 'red',
  unknown: 'yellow',
};
const MOST_BRANCHES = 8;

function percent(share: number): string {
  return `${Number((share * 100).toFixed(1))}%`;
}

function outcomeLine({ verdict, probability, summary }: TraceOutcome, options: TraceOptions): string {
  const share = verdict === 'unknown' ? '' : ` ${percent(probability)}`;
  return `${paint(options, [VERDICT_STYLES[verdict], 'bold'], verdict + share)}: ${plainText(summary)}`;
}

function stepLines({ chain, rule, number, undecided }: TraceStep, room: number, options: TraceOptions): string[] {
  const place = plainText(number === undefined ? chain : `${chain} #${number}`);
  const bare = rule.replace(
    /-m comment --comment (?:"(?:[^"\\]|\\.)*"|\S+) ?| comment "[^"]*"$|-m (?:tcp|udp|sctp) /g,
    '',
  );
  const short = bare.replace(/ map \{.{40,}\}/, ' map {…}').replace(/ vmap \{.{40,}\}/, ' vmap {…}');
  const text = plainText(options.wide ? rule : short);
  const head = paint(options, 'dim', place);
  const lines =
    place.length + text.length + 2 <= room ? [`${head}  ${text}`] : [head, ...wrapText(text, room, '  ', '    ')];
  if (!undecided) return lines;
  const doubt = `if this ${undecided.assumed === 'match' ? 'matches' : 'does not match'}, which depends on ${undecided.dependsOn}`;
  return [...lines, paint(options, 'yellow', `  ${clip(plainText(doubt), 200)}`)];
}

function branchLines(outcomes: TraceOutcome[], start: number, room: number, options: TraceOptions): string[] {
  const lines: string[] = [];
  for (let at = start; ; at++) {
    const keyOf = (outcome: TraceOutcome): unknown => (outcome.steps[at] ? JSON.stringify(outcome.steps[at]) : outcome);
    const branches = [...groupBy(outcomes, keyOf).values()];
    const [first] = outcomes as [TraceOutcome];
    if (branches.length === 1) {
      const step = first.steps[at];
      if (!step) return [...lines, `→ ${outcomeLine(first, options)}`];
      lines.push(...stepLines(step, room, options));
      continue;
    }
    const shown = options.wide ? branches : branches.slice(0, MOST_BRANCHES);
    for (const [index, branch] of shown.entries()) {
      const isLast = index === branches.length - 1;
      for (const [row, line] of branchLines(branch, at, Math.max(room - 3, 30), options).entries()) {
        lines.push((row === 0 ? (isLast ? '└─ ' : '├─ ') : isLast ? '   ' : '│  ') + line);
      }
    }
    if (shown.length < branches.length) lines.push(`└─ ${branches.length - shown.length} more, which -o wide draws`);
    return lines;
  }
}

export function renderTrace(trace: Trace, options: TraceOptions): string {
  const { node, service, sender, destination, outcomes, notes, probe } = trace;
  const address = sender.port === undefined ? sender.ip : formatSocket({ ip: sender.ip, port: sender.port });
  const from = { node: 'the node', pod: 'a pod', outside: 'outside' }[sender.kind];
  const title = `On ${node}: ${destination.protocol} from ${from} (${address}) to ${formatSocket(destination)}`;
  const paragraph = (text: string): string[] => wrapText(plainText(text), options.width, '', '  ');
  const sections = [
    [paint(options, 'bold', plainText(service ? `${title} (${service})` : title))],
    branchLines(outcomes, 0, options.width, options),
    outcomes.length > 1 ? outcomes.map((outcome) => outcomeLine(outcome, options)) : [],
    probe ? paragraph(`Probe: ${probe.summary}`) : [],
    notes.flatMap((note) => paragraph(`Note: ${note}`)),
  ];
  return `${sections.flatMap((lines) => (lines.length > 0 ? lines.join('\n') : [])).join('\n\n')}\n`;
}
