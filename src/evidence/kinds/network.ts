// The node's routes, policy rules, devices, neighbours and forwarding entries.
import { cidrContains, FAMILIES, familyOf, isLinkLocalV6 } from '../../base/net/address.ts';
import { type IpListing, linesOfJson } from '../../kernel/network/json.ts';
import { mergeDevices, parseIpLink, parseSysDevices, SYS_DEVICE_LINE } from '../../kernel/network/parse-devices.ts';
import { parseForwarding, parseNeighbours, parseReversePathDrops } from '../../kernel/network/parse-neighbours.ts';
import {
  hasNoPolicyRules,
  PROC_ROUTE_LINE,
  PROC_ROUTE6_LINE,
  parseProcRoutes,
} from '../../kernel/network/parse-proc-routes.ts';
import { parseIpRoute, parseRouteTable } from '../../kernel/network/parse-routes.ts';
import { parseIpRule } from '../../kernel/network/parse-rules.ts';
import {
  printDevice,
  printForwardingEntry,
  printNeighbour,
  printRoute,
  printRoutingRule,
} from '../../kernel/network/print.ts';
import type { Device, KernelRoute, Neighbour, NodeNetwork } from '../../kernel/network/types.ts';
import { type Lines, lastTextLine, type Parsed, type ParseProblem } from '../../kernel/parsed.ts';
import type { NodeState } from '../../model/evidence.ts';
import { type DumpSection, type Piece, pieceOf } from '../detect/section.ts';
import { redactDevice, redactEntry, redactNeighbour, redactRoute, redactRoutingRule } from '../redact/network.ts';
import { firstGap, gapIfEmpty, type KindDefinition, merged } from './definition.ts';

const DEFAULT_RULES = ['0: from all lookup local', '32766: from all lookup main', '32767: from all lookup default'];
const ARP_HEADING = 'IP address HW type Flags HW address Mask Device';
const COMMON = { extension: 'txt', verbatim: true } as const;

function networkOf(state: NodeState): NodeNetwork {
  state.network ??= { routes: [], rules: undefined, devices: new Map(), neighbours: [] };
  return state.network;
}

function piecesOf<Item>(
  listing: IpListing,
  sections: DumpSection[],
  parse: (lines: Lines, section: DumpSection) => Parsed<Item[]>,
): Piece<Item[]>[] {
  return sections.map((section) => {
    const lines = section.form === 'json' ? linesOfJson(listing, section.lines.join('\n')) : section.lines;
    const flaw: ParseProblem = { line: lastTextLine(section.lines), code: 'truncated', cause: 'the JSON is not whole' };
    return pieceOf(section, lines ? parse(lines, section) : { value: [], flaw });
  });
}

const whole = <Value>(pieces: Piece<Value>[]): Piece<Value>[] => pieces.filter(({ gap }) => !gap);

/** The kernel takes a default route only if its gateway is on a link, and lists that link's route after it. */
function cutRoutes(routes: KernelRoute[], lines: Lines): ParseProblem | undefined {
  const main = routes.filter(({ table }) => table === 'main');
  const onLink = main.filter(({ nextHops }) => nextHops.length === 1 && !nextHops[0]?.gateway);
  const hops = main.filter(({ destination }) => destination.prefix === 0).flatMap(({ nextHops }) => nextHops);
  const isLost = ({ gateway, onlink }: (typeof hops)[number]): boolean =>
    !!gateway &&
    !onlink &&
    !isLinkLocalV6(gateway) &&
    !onLink.some(({ destination }) => cidrContains(destination, gateway));
  const cause = 'no route leads to the default gateway, so the output seems cut';
  return hops.some(isLost) ? { line: lastTextLine(lines), code: 'truncated', cause } : undefined;
}

function parseRoutes(lines: Lines, { command = '', trusted }: DumpSection): Parsed<KernelRoute[]> {
  if (lines.some((text) => PROC_ROUTE_LINE.test(text) || PROC_ROUTE6_LINE.test(text) || text.startsWith('Iface')))
    return { value: parseProcRoutes(lines) };
  if (lines.some((text) => /^(Kernel IP|Destination )/.test(text))) return parseRouteTable(lines);
  const { value, flaw } = parseIpRoute(lines, / table (?!all\b|0\b)(\w+)/.exec(command)?.[1]);
  return { value, flaw: flaw ?? (trusted ? undefined : cutRoutes(value, lines)) };
}

export const routes: KindDefinition = {
  ...COMMON,
  command: 'ip route show table all',
  merge(state, sections) {
    const pieces = piecesOf('routes', sections, parseRoutes);
    // A part of a table would make every route that it lacks look missing.
    const all = merged(whole(pieces), printRoute);
    const families = new Set(all.filter(({ table }) => table === 'main').map(({ destination }) => destination.family));
    const network = networkOf(state);
    network.routes = all.filter(({ destination }) => families.has(destination.family));
    if (sections.some(({ lines }) => hasNoPolicyRules(lines))) network.rules = parseIpRule(DEFAULT_RULES).value;
    return firstGap(pieces) ?? gapIfEmpty(network.routes.length, sections);
  },
  reprint: ({ network }) => network?.routes.map(printRoute) ?? [],
  redact({ network }, safe, { names }) {
    if (network) networkOf(safe).routes = network.routes.map((route) => redactRoute(route, names));
  },
};

export const routingRules: KindDefinition = {
  ...COMMON,
  command: 'ip rule',
  merge(state, sections) {
    const pieces = piecesOf('routing-rules', sections, parseIpRule);
    const rules = merged(whole(pieces), printRoutingRule);
    if (rules.length > 0) networkOf(state).rules = rules;
    return firstGap(pieces) ?? gapIfEmpty(rules.length, sections);
  },
  reprint: ({ network }) => network?.rules?.map(printRoutingRule) ?? [],
  redact({ network }, safe, { names }) {
    if (network) networkOf(safe).rules = network.rules?.map((rule) => redactRoutingRule(rule, names));
  },
};

function parseDevices(lines: Lines): Parsed<Device[]> {
  const value = lines.some((text) => SYS_DEVICE_LINE.test(text)) ? parseSysDevices(lines) : parseIpLink(lines);
  const isPart = value.length > 0 && !value.some(({ name }) => name === 'lo');
  return { value, flaw: isPart ? { line: 0, code: 'filtered', cause: 'only some devices are listed' } : undefined };
}

export const links: KindDefinition = {
  ...COMMON,
  command: 'ip -d link',
  alsoReads: ({ dumpKind, form, lines }) =>
    dumpKind === 'addresses' && (form === 'json' || /^\d+: \S+: </.test(lines[0] ?? '')),
  merge(state, sections) {
    const pieces = piecesOf('links', sections, parseDevices);
    // The details of one device add to a whole listing, but cannot replace it.
    if (!whole(pieces).some(({ value }) => value.length > 0)) return firstGap(pieces) ?? gapIfEmpty(0, sections);
    networkOf(state).devices = mergeDevices(pieces.flatMap(({ value }) => value));
    for (const { ip, prefix, device = '' } of state.rules.addresses) {
      const holder = state.network?.devices.get(device);
      if (holder) holder.addresses ??= [];
      holder?.addresses?.push({ ip, prefix });
    }
    return undefined;
  },
  reprint: ({ network }) => [...(network?.devices.values() ?? [])].map(printDevice),
  redact({ network }, safe, { names }) {
    const devices = [...(network?.devices.values() ?? [])].map((device) => redactDevice(device, names));
    if (network) networkOf(safe).devices = new Map(devices.map((device) => [device.name, device]));
  },
};

function arpLine({ ip, device, mac, state }: Neighbour): string {
  return `${ip} 0x1 0x${mac ? (state === 'PERMANENT' ? 6 : 2) : 0} ${mac ?? '00:00:00:00:00:00'} * ${device}`;
}

export const neighbours: KindDefinition = {
  ...COMMON,
  command: 'ip neigh',
  merge(state, sections) {
    const pieces = piecesOf('neighbours', sections, parseNeighbours);
    const network = networkOf(state);
    network.neighbours = merged(whole(pieces), ({ ip, device }) => `${ip} ${device}`);
    // A file does not say whether it was asked for one family, unless it has both.
    network.neighbourFamilies = FAMILIES.filter((family) =>
      whole(pieces).some(({ section: { trusted, lines }, value }) => {
        if (lines[0]?.startsWith('IP address')) return family === 'IPv4';
        return trusted || value.some(({ ip }) => familyOf(ip) === family);
      }),
    );
    return firstGap(pieces) ?? gapIfEmpty(network.neighbourFamilies.length, sections);
  },
  reprint({ network }) {
    const { neighbours: all = [], neighbourFamilies: families = [] } = network ?? {};
    if (families.length === 0) return [];
    return families.includes('IPv6') ? all.map(printNeighbour) : [ARP_HEADING, ...all.map(arpLine)];
  },
  redact({ network }, safe, { names }) {
    if (!network) return;
    const redacted = network.neighbours.map((neighbour) => redactNeighbour(neighbour, names));
    Object.assign(networkOf(safe), { neighbours: redacted, neighbourFamilies: network.neighbourFamilies });
  },
};

export const fdb: KindDefinition = {
  ...COMMON,
  command: 'bridge fdb',
  merge(state, sections) {
    const only = (command = ''): string | undefined => / (?:dev|brport) (\S+)/.exec(command)?.[1];
    const pieces = piecesOf('fdb', sections, (lines, { command }) => parseForwarding(lines, only(command)));
    // The entries of one device are worth keeping: the gap says that others may be missing.
    const usable = pieces.filter(
      ({ gap, section }) => !gap || (only(section.command) && section.hint.filter?.match(/^(dev|brport) /)),
    );
    const entries = merged(usable, printForwardingEntry);
    if (entries.length > 0 || sections.some(({ trusted }) => trusted)) networkOf(state).forwarding = entries;
    return firstGap(pieces) ?? (state.network?.forwarding ? undefined : gapIfEmpty(0, sections));
  },
  reprint: ({ network }) => network?.forwarding?.map(printForwardingEntry) ?? [],
  redact({ network }, safe, { names }) {
    if (network) networkOf(safe).forwarding = network.forwarding?.map((entry) => redactEntry(entry, names));
  },
};

export const ipCounters: KindDefinition = {
  ...COMMON,
  command: 'cat /proc/net/netstat',
  merge(state, sections) {
    const count = sections.map(({ lines }) => parseReversePathDrops(lines)).find((each) => each !== undefined);
    if (count !== undefined) networkOf(state).reversePathDrops = count;
    return gapIfEmpty(count === undefined ? 0 : 1, sections);
  },
  reprint: ({ network }) =>
    network?.reversePathDrops === undefined ? [] : [`TcpExtIPReversePathFilter ${network.reversePathDrops}`],
  redact({ network }, safe) {
    if (network) networkOf(safe).reversePathDrops = network.reversePathDrops;
  },
};
