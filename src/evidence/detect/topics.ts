// For each topic, how its sections become part of a node's state. Each returns the gap, unless the topic is whole.

import { canonicalIp } from '../../base/net/address.ts';
import { formatSocket } from '../../base/net/socket.ts';
import { parseConntrack, parseConntrackStats } from '../../kernel/conntrack/parse.ts';
import { parseConntrackXml } from '../../kernel/conntrack/parse-xml.ts';
import {
  parseFibTrie,
  parseIfInet6,
  parseIpAddress,
  parseListeners,
  parseModules,
  parseSysctls,
} from '../../kernel/host/parse.ts';
import { parseIpsetList, parseIpsetSave } from '../../kernel/ipset/parse.ts';
import { parseIpvsConnections, parseIpvsSave, parseIpvsTable } from '../../kernel/ipvs/parse.ts';
import type { Lines, Parsed, ParseProblem } from '../../kernel/parsed.ts';
import type { InterfaceAddress, IpSet, VirtualServer } from '../../kernel/types.ts';
import type { Gap, NodeState, PortProbe } from '../../model/evidence.ts';
import { isRecord } from '../objects/shape.ts';
import { CRI_PREFIX } from './forms.ts';
import type { DumpKind } from './hint.ts';
import { parseJson, readJson, recordsIn } from './json.ts';
import { addNftables } from './nftables.ts';
import { chooseOne, type DumpSection, gapOf, type Piece, pieceOf } from './section.ts';

type DumpMerger = (state: NodeState, sections: DumpSection[]) => Gap | undefined;

const firstGap = (pieces: Piece<unknown>[]): Gap | undefined => pieces.find(({ gap }) => gap)?.gap;

/** For topics of which an empty output says nothing. */
function gapIfEmpty(size: number, sections: DumpSection[]): Gap | undefined {
  const section = sections[0] as DumpSection;
  if (size > 0) return undefined;
  return section.flaw
    ? gapOf(section, section.flaw)
    : { reasonCode: 'not-collected', reason: `${section.file} is empty.` };
}

/** The items of every piece. What several pieces repeat is kept once, from the last. */
function merged<Item>(pieces: Piece<Item[]>[], keyOf: (item: Item) => string): Item[] {
  if (pieces.length === 1) return pieces[0]?.value ?? [];
  return [...new Map(pieces.flatMap(({ value }) => value).map((item) => [keyOf(item), item])).values()];
}

const serversFingerprint = (servers: VirtualServer[]): string =>
  servers
    .map((server) => `${server.protocol} ${formatSocket(server)} ${server.realServers.map(formatSocket).sort()}`)
    .sort()
    .join('\n');

const addIpvs: DumpMerger = (state, sections) => {
  const pieces = sections.map((section) =>
    pieceOf(section, section.form === 'ipvs-table' ? parseIpvsTable(section.lines) : parseIpvsSave(section.lines)),
  );
  const fromProc = ({ value }: Piece<VirtualServer[]>): number => Number(value[0]?.schedulerFlags === undefined);
  const best = chooseOne(
    pieces.sort((left, right) => fromProc(left) - fromProc(right)),
    serversFingerprint,
  );
  state.rules.virtualServers = best.value;
  return best.gap;
};

/** A set cannot be destroyed while a rule uses it, so a dump that lacks one has lost lines. */
function missingSet(state: NodeState, sets: Map<string, IpSet>): ParseProblem | undefined {
  const chains = state.rules.iptables.flatMap(({ tables }) => [...tables.values()].map((table) => table.chains));
  const rules = chains.flatMap((each) =>
    ['KUBE-SERVICES', 'KUBE-POSTROUTING', 'KUBE-NODE-PORT', 'KUBE-IPVS-FILTER'].flatMap(
      (name) => each.get(name)?.rules ?? [],
    ),
  );
  const name = rules.map((rule) => /--match-set (\S+)/.exec(rule)?.[1]).find((used) => used && !sets.has(used));
  return name ? { line: 0, code: 'filtered', cause: `iptables uses set ${name}, which is not in the dump` } : undefined;
}

const setsFingerprint = (sets: Map<string, IpSet>): string =>
  [...sets]
    .filter(([name]) => name.startsWith('KUBE-'))
    .map(([name, { members }]) => `${name} ${[...members].sort()}`)
    .sort()
    .join('\n');

const addIpsets: DumpMerger = (state, sections) => {
  const pieces = sections.map((section) => {
    const { value, flaw } = (section.form === 'ipset-list' ? parseIpsetList : parseIpsetSave)(section.lines);
    return pieceOf(section, { value, flaw: flaw ?? (section.trusted ? undefined : missingSet(state, value)) });
  });
  const best = chooseOne(pieces, setsFingerprint);
  state.rules.ipsets = best.value;
  return best.gap;
};

const FLOW_COUNT = 'net.netfilter.nf_conntrack_count';
/** A few flows may begin between the dump and the count. */
const FLOWS_OF_A_MOMENT = 10;

/** `conntrack -L > FILE` leaves an empty file when it fails, too. */
function missingFlows({ sysctls }: NodeState, sections: DumpSection[]): Gap | undefined {
  const count = Number(sysctls.get(FLOW_COUNT));
  const isBlank = ({ form, trusted, command, file }: DumpSection): boolean =>
    form === 'empty' && !trusted && !command && !/udp[^\\/]*$/i.test(file);
  if (!(count >= FLOWS_OF_A_MOMENT) || !sections.every(isBlank)) return undefined;
  const cause = `the file is empty, although ${FLOW_COUNT} is ${count}`;
  return gapOf(sections[0] as DumpSection, { line: 0, code: 'truncated', cause });
}

const addFlows: DumpMerger = (state, sections) => {
  const pieces = sections.map((section) =>
    pieceOf(section, (section.form === 'conntrack-xml' ? parseConntrackXml : parseConntrack)(section.lines)),
  );
  state.flows = merged(
    pieces,
    ({ protocol, zone, original }) =>
      `${protocol} ${zone} ${formatSocket(original.source)} ${formatSocket(original.destination)}`,
  );
  // One way of reading the table may fail where another works.
  const ran = pieces.filter(({ section }) => section.form !== 'failed');
  return firstGap(ran.some(({ value }) => value.length > 0) ? ran : pieces) ?? missingFlows(state, sections);
};

const addIpvsConnections: DumpMerger = (state, sections) => {
  const pieces = sections.map((section) => pieceOf(section, parseIpvsConnections(section.lines)));
  state.ipvsConnections = merged(
    pieces,
    (each) => `${each.protocol} ${formatSocket(each.client)} ${formatSocket(each.virtual)}`,
  );
  // Even a table with no rows has a heading.
  const printed = sections.filter(({ form, trusted }) => trusted || form !== 'empty');
  return firstGap(pieces) ?? gapIfEmpty(printed.length, sections);
};

/** Where addresses come with their lifetimes, the last one has them too. */
function cutAddress(lines: Lines): ParseProblem | undefined {
  const last = lines.findLastIndex((text) => /(^|\s)inet6? /.test(text));
  const hasLifetime = (text: string): boolean => /preferred_lft (forever|\d+sec)/.test(text);
  if (!lines.some(hasLifetime)) return undefined;
  const endsWell = lines.slice(last).some(hasLifetime) && !/^\d+:( [^\s:]*( +\w*)?)?$/.test(lines.at(-1) ?? '');
  const cause = 'the last line breaks off, so the output seems cut';
  return endsWell ? undefined : { line: lines.length - 1, code: 'truncated', cause };
}

function parseAddresses(section: DumpSection): Parsed<InterfaceAddress[]> {
  if (section.form === 'fib-trie') return { value: parseFibTrie(section.lines) };
  if (section.form === 'if-inet6') return { value: parseIfInet6(section.lines) };
  if (section.form !== 'json') {
    const { value, flaw } = parseIpAddress(section.lines);
    return { value, flaw: flaw ?? cutAddress(section.lines) };
  }
  const { value, flaw } = parseJson(section.lines);
  const addresses = recordsIn(value).flatMap((link) =>
    recordsIn(link.addr_info).flatMap(({ local, prefixlen }) => {
      const ip = canonicalIp(String(local));
      return ip ? [{ ip, prefix: Number(prefixlen), device: String(link.ifname) }] : [];
    }),
  );
  return { value: addresses, flaw };
}

const addAddresses: DumpMerger = (state, sections) => {
  const pieces = sections.map((section) => pieceOf(section, parseAddresses(section)));
  const all = merged(pieces, ({ ip, device }) => `${ip} ${device}`);
  const withDevice = new Set(all.filter(({ device }) => device).map(({ ip }) => ip));
  state.rules.addresses = all.filter(({ ip, device }) => device || !withDevice.has(ip));
  const someWhole = pieces.some(({ gap, value }) => !gap && value.some(({ ip }) => !ip.includes(':')));
  return someWhole ? undefined : (firstGap(pieces) ?? gapIfEmpty(all.length, sections));
};

const addSysctls: DumpMerger = (state, sections) => {
  for (const section of sections) {
    const json = section.form === 'json' ? parseJson(section.lines).value : undefined;
    for (const [name, value] of isRecord(json) ? Object.entries(json) : parseSysctls(section.lines)) {
      state.sysctls.set(name, String(value));
    }
  }
  // What a filtered listing lacks may well exist.
  const gaps = sections.map((section) => pieceOf(section, { value: undefined }).gap);
  return gapIfEmpty(state.sysctls.size, sections) ?? (gaps.every(Boolean) ? gaps[0] : undefined);
};

function isProbe(value: Record<string, unknown>): value is Record<string, unknown> & PortProbe {
  const { port, path, result } = value;
  const answered = isRecord(result) && typeof result.status === 'number' && typeof result.body === 'string';
  return (
    typeof port === 'number' && typeof path === 'string' && (answered || result === 'refused' || result === 'hung')
  );
}

function probeAdder(field: 'healthz' | 'healthChecks'): DumpMerger {
  return (state, sections) => {
    const pieces = sections.map((section) => pieceOf(section, parseJson(section.lines)));
    state[field] = pieces.flatMap(({ value }) => recordsIn(value).filter(isProbe));
    return firstGap(pieces);
  };
}

/** Without what the container runtime wraps around each line. */
function logLine(line: string): string {
  const wrapped = line.startsWith('{"log":') ? readJson(line) : undefined;
  if (wrapped && 'value' in wrapped && isRecord(wrapped.value)) return String(wrapped.value.log).trimEnd();
  return line.replace(CRI_PREFIX, '');
}

function textAdder(field: 'metrics' | 'proxyLog' | 'previousProxyLog' | 'hostname'): DumpMerger {
  return (state, sections) => {
    const lines = sections.flatMap((section) => (section.form === 'log' ? section.lines.map(logLine) : section.lines));
    if (lines.length > 0) state[field] = field === 'hostname' ? lines[0] : `${lines.join('\n')}\n`;
    else if (field === 'metrics') state.metrics ??= '';
    return gapIfEmpty(lines.length, sections);
  };
}

export const DUMP_MERGERS: Record<Exclude<DumpKind, 'iptables'>, DumpMerger> = {
  nftables: addNftables,
  ipvs: addIpvs,
  'ipvs-connections': addIpvsConnections,
  ipset: addIpsets,
  // Before the flows, which are held against the kernel's count.
  sysctls: addSysctls,
  conntrack: addFlows,
  'conntrack-stats': (state, sections) => {
    state.conntrackStats = new Map(sections.flatMap(({ lines }) => [...parseConntrackStats(lines)]));
    return gapIfEmpty(state.conntrackStats.size, sections);
  },
  addresses: addAddresses,
  modules: (state, sections) => {
    const pieces = sections.map((section) => pieceOf(section, { value: [...parseModules(section.lines)] }));
    state.modules = new Set(merged(pieces, String));
    return firstGap(pieces);
  },
  listeners: (state, sections) => {
    const pieces = sections.map((section) => pieceOf(section, parseListeners(section.lines)));
    state.listeners = new Set(pieces.flatMap(({ value }) => [...value]));
    return firstGap(pieces);
  },
  hostname: textAdder('hostname'),
  configz: (state, sections) => {
    const pieces = sections
      .filter(({ form }) => form === 'json')
      .map((section) => pieceOf(section, parseJson(section.lines)));
    const whole = pieces.find(({ value }) => value);
    if (whole) state.configz = `${whole.section.lines.join('\n')}\n`;
    const broken = whole ? undefined : firstGap(pieces);
    // No check lists this gap, since the settings are then found elsewhere or inferred.
    if (broken) state.notes.push(`kube-proxy's /configz is ignored. ${broken.reason}`);
    return whole ? undefined : (broken ?? gapIfEmpty(0, sections));
  },
  metrics: textAdder('metrics'),
  healthz: probeAdder('healthz'),
  'health-checks': probeAdder('healthChecks'),
  'proxy-log': textAdder('proxyLog'),
  'proxy-log-previous': textAdder('previousProxyLog'),
};
