// The connection tracking table and its counters.
import { formatSocket } from '../../base/net/socket.ts';
import { parseConntrack, parseConntrackStats } from '../../kernel/conntrack/parse.ts';
import { parseConntrackXml } from '../../kernel/conntrack/parse-xml.ts';
import type { Flow, FlowDirection } from '../../kernel/types.ts';
import type { Gap, NodeState } from '../../model/evidence.ts';
import { type DumpSection, gapOf, pieceOf } from '../detect/section.ts';
import { type DumpMerger, firstGap, gapIfEmpty, type KindDefinition, merged, withRedactedIp } from './definition.ts';

const PROTOCOL_NUMBERS = { TCP: 6, UDP: 17, SCTP: 132 };

const FLOW_COUNT = 'net.netfilter.nf_conntrack_count';
/** A few flows may begin between the dump and the count, so a smaller count proves nothing. */
const MIN_FLOWS_EXPECTED = 10;

/** `conntrack -L > FILE` leaves an empty file when it fails, too. */
function missingFlows({ sysctls }: NodeState, sections: DumpSection[]): Gap | undefined {
  const count = Number(sysctls.get(FLOW_COUNT));
  const isBlank = ({ form, trusted, command, file }: DumpSection): boolean =>
    form === 'empty' && !trusted && !command && !/udp[^\\/]*$/i.test(file);
  if (!(count >= MIN_FLOWS_EXPECTED) || !sections.every(isBlank)) return undefined;
  const cause = `the file is empty, although ${FLOW_COUNT} is ${count}`;
  return gapOf(sections[0] as DumpSection, { line: 0, code: 'truncated', cause });
}

const addFlows: DumpMerger = (state, sections) => {
  const pieces = sections.map((section) =>
    pieceOf(section, (section.form === 'conntrack-xml' ? parseConntrackXml : parseConntrack)(section.lines)),
  );
  const keyOf = ({ protocol, zone, original }: Flow): string =>
    `${protocol} ${zone} ${formatSocket(original.source)} ${formatSocket(original.destination)}`;
  // Our own listings are one for each family, so they repeat nothing.
  const mayRepeat = sections.some(({ trusted }) => !trusted);
  state.flows = mayRepeat ? merged(pieces, keyOf) : pieces.flatMap(({ value }) => value);
  // One way of reading the table may fail where another works.
  const ran = pieces.filter(({ section }) => section.form !== 'failed');
  return firstGap(ran.some(({ value }) => value.length > 0) ? ran : pieces) ?? missingFlows(state, sections);
};

function flowLine({ protocol, timeout, state, original, reply, replied, assured, zone }: Flow): string {
  const tuple = ({ source, destination }: FlowDirection): string =>
    `src=${source.ip} dst=${destination.ip} sport=${source.port} dport=${destination.port}`;
  const start = [protocol.toLowerCase(), PROTOCOL_NUMBERS[protocol], timeout, state].filter(
    (word) => word !== undefined,
  );
  const rest = [
    tuple(original),
    !replied && '[UNREPLIED]',
    tuple(reply),
    assured && '[ASSURED]',
    zone > 0 && `zone=${zone}`,
  ];
  return [...start, ...rest.filter(Boolean)].join(' ');
}

export const conntrack: KindDefinition = {
  command: 'conntrack -L',
  extension: 'txt',
  merge: addFlows,
  reprint: ({ flows }) => flows.map(flowLine),
  redact({ flows }, safe, { names }) {
    const direction = ({ source, destination }: FlowDirection): FlowDirection => ({
      source: withRedactedIp(source, names),
      destination: withRedactedIp(destination, names),
    });
    safe.flows = flows.map((flow) => ({ ...flow, original: direction(flow.original), reply: direction(flow.reply) }));
  },
};

export const conntrackStats: KindDefinition = {
  command: 'conntrack -S',
  extension: 'txt',
  merge(state, sections) {
    state.conntrackStats = new Map(sections.flatMap(({ lines }) => [...parseConntrackStats(lines)]));
    return gapIfEmpty(state.conntrackStats.size, sections);
  },
  reprint: ({ conntrackStats: counts }) =>
    counts.size > 0 ? [`cpu=0 ${[...counts].map(([name, count]) => `${name}=${count}`).join(' ')}`] : [],
  redact(state, safe) {
    safe.conntrackStats = state.conntrackStats;
  },
};
