// The node's addresses, settings, modules, listening ports and name.
import { canonicalIp } from '../../base/net/address.ts';
import {
  parseFibTrie,
  parseIfInet6,
  parseIpAddress,
  parseListeners,
  parseModules,
  parseSysctls,
} from '../../kernel/host/parse.ts';
import type { Lines, Parsed, ParseProblem } from '../../kernel/parsed.ts';
import type { InterfaceAddress } from '../../kernel/types.ts';
import { parseJson, recordsIn } from '../detect/json.ts';
import { type DumpSection, pieceOf } from '../detect/section.ts';
import { isRecord } from '../objects/shape.ts';
import { type DumpMerger, firstGap, gapIfEmpty, type KindDefinition, merged, withRedactedIp } from './definition.ts';
import { tablesOfListing } from './sockets.ts';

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

/** Those without a device came from /proc/net/fib_trie, and go back in its form. */
function addressLines(addresses: InterfaceAddress[]): string[] {
  const named = addresses.flatMap(({ ip, prefix, device }) =>
    device ? `1: ${device}    inet${ip.includes(':') ? 6 : ''} ${ip}/${prefix}` : [],
  );
  const bare = addresses.flatMap(({ ip, prefix, device }) =>
    device
      ? []
      : [`  |-- ${ip}`, ...(prefix && prefix < 32 ? [`     /${prefix} link UNICAST`] : []), '     /32 host LOCAL'],
  );
  return bare.length > 0 ? named.concat('Local:', bare) : named;
}

export const addresses: KindDefinition = {
  command: 'ip address',
  extension: 'txt',
  merge: addAddresses,
  reprint: ({ rules }) => addressLines(rules.addresses),
  redact({ rules }, safe, { names }) {
    safe.rules.addresses = rules.addresses.map((address) => ({
      ...withRedactedIp(address, names),
      device: address.device && names.device(address.device),
    }));
  },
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

/** Other sysctls may name the machine or hold its keys. */
const isKeptSysctl = (name: string): boolean => /^net\.|^kernel\.osrelease$/.test(name) && !/secret|_key$/.test(name);

export const sysctls: KindDefinition = {
  command: 'sysctl -a',
  extension: 'txt',
  merge: addSysctls,
  reprint: (state) => [...state.sysctls].flatMap(([name, value]) => (isKeptSysctl(name) ? `${name} = ${value}` : [])),
  redact(state, safe, { names }) {
    const withDevice = (name: string): string =>
      // sysctl writes the dot in a device's name as a slash.
      name.replace(/(?<=^net\.\w+\.(?:conf|neigh)\.)(?!(?:all|default)\.).+(?=\.)/, (device) =>
        device.includes('/') ? names.device(device.replaceAll('/', '.')).replaceAll('.', '/') : names.device(device),
      );
    for (const [name, value] of state.sysctls) {
      if (name === 'kernel.osrelease') safe.sysctls.set(name, names.version(value));
      else if (/^[-\d\s,]*$/.test(value)) safe.sysctls.set(withDevice(name), value);
    }
  },
};

/** Other modules would reveal which hardware and security products a company has. */
const NETWORK_MODULE =
  /^((nf|nft|nfnetlink|xt|x|ip|ip6|ipt|ip6t|iptable|ip6table|br)_\w+|nfnetlink|bridge|veth|vxlan|geneve|ipip|wireguard|openvswitch|dummy|sctp)$/;

export const modules: KindDefinition = {
  command: 'lsmod',
  extension: 'txt',
  merge(state, sections) {
    const pieces = sections.map((section) => pieceOf(section, { value: [...parseModules(section.lines)] }));
    state.modules = new Set(merged(pieces, String));
    return firstGap(pieces);
  },
  reprint: (state) => [...state.modules].map((name) => `${name} 0 0 - Live 0x0`),
  redact(state, safe) {
    safe.modules = new Set([...state.modules].filter((name) => NETWORK_MODULE.test(name)));
  },
};

export const listeners: KindDefinition = {
  command: 'ss -ltn',
  extension: 'txt',
  merge(state, sections) {
    const pieces = sections.map((section) => pieceOf(section, parseListeners(section.lines)));
    state.listeners = new Set(pieces.flatMap(({ value }) => [...value]));
    state.sockets.push(...sections.flatMap(tablesOfListing));
    return firstGap(pieces);
  },
  reprint: (state) => [...state.listeners].map((port) => `LISTEN 0 0 *:${port} *:*`),
  redact(state, safe) {
    safe.listeners = state.listeners;
  },
};

export const hostname: KindDefinition = {
  command: 'hostname',
  extension: 'txt',
  merge(state, sections) {
    const lines = sections.flatMap((section) => section.lines);
    if (lines.length > 0) state.hostname = lines[0];
    return gapIfEmpty(lines.length, sections);
  },
  reprint: (state) => (state.hostname ? [state.hostname] : []),
  redact(state, safe, { names }) {
    safe.hostname = state.hostname && names.name(state.hostname.toLowerCase());
  },
};
