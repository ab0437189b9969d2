// Reads routes from /proc, for images without `ip`.
import { canonicalIp, formatCidr, parseCidr } from '../../base/net/address.ts';
import { type Lines, wordsOf } from '../parsed.ts';
import { rangeOfMask, withText } from './parse-routes.ts';
import type { KernelRoute } from './types.ts';

export const PROC_ROUTE_LINE = /^\S+\s+[\dA-F]{8}\s+[\dA-F]{8}\s+[\dA-F]{4}\s+\d+\s+\d+\s+\d+\s+[\dA-F]{8}\s/;
export const PROC_ROUTE6_LINE = /^([\da-f]{32} [\da-f]{2} ){2}[\da-f]{32}( [\da-f]{8}){4} +\S*$/;

const GATEWAY = 0x2;
const REJECT = 0x200;
const ANYCAST = 0x100000;
const CACHED = 0x1000000;
const LOCAL = 0x80000000;
const NO_ROUTE_METRIC = 'ffffffff';

const hex = (text = ''): number => Number.parseInt(text, 16);
const ipv6Of = (text = ''): string => canonicalIp(text.replace(/(.{4})(?!$)/g, '$1:')) ?? '';

/** /proc/net/route: the IPv4 `main` table. It prints addresses in the byte order of the processor. */
function mainRoutes(lines: Lines): KernelRoute[] {
  const rows = lines.filter((text) => PROC_ROUTE_LINE.test(text)).map(wordsOf);
  const isBigEndian = rows.some((row) => /^FF[\dA-F]{4}00$/.test(row[7] as string));
  const ipOf = (text = ''): string => {
    const bytes = [...Buffer.from(text, 'hex')];
    return (isBigEndian ? bytes : bytes.reverse()).join('.');
  };
  return rows.flatMap(([device, target, gateway, flags, , , metric, mask]) => {
    const destination = rangeOfMask(ipOf(target), ipOf(mask));
    const type = hex(flags) & REJECT ? 'unreachable' : device === '*' ? 'blackhole' : 'unicast';
    const hasGateway = (hex(flags) & GATEWAY) !== 0;
    // This file cannot show an IPv6 gateway.
    const isKnown = type === 'unicast' && !(hasGateway && hex(gateway) === 0);
    const nextHops = isKnown ? [{ device, ...(hasGateway && { gateway: ipOf(gateway) }) }] : [];
    return destination ? withText({ destination, table: 'main', type, nextHops, metric: Number(metric) }) : [];
  });
}

/** /proc/net/fib_trie: the destination and type of every IPv4 route in every table, but no next hop. */
function trieRoutes(lines: Lines): KernelRoute[] {
  let table = 'main';
  let leaf = '';
  return lines.flatMap((text) => {
    const heading = /^(?:(Main|Local)|Id (\d+)):$/.exec(text);
    if (heading) table = heading[2] ?? (heading[1] as string).toLowerCase();
    if (text.includes('|-- ')) leaf = wordsOf(text).at(-1) as string;
    const [, prefix, name] = /^\s*(\/\d+) \w+ (UNICAST|LOCAL|BLACKHOLE|UNREACHABLE|PROHIBIT|THROW)$/.exec(text) ?? [];
    const destination = name && parseCidr(leaf + prefix);
    if (!destination) return [];
    const type = name.toLowerCase() as KernelRoute['type'];
    // Until the first policy rule is added, the kernel keeps `main` and `local` as one, and prints that under both.
    const isOthers = table === 'local' ? type !== 'local' : table === 'main' && type === 'local';
    return isOthers ? [] : withText({ destination, table, type, nextHops: [], metric: 0 });
  });
}

/** /proc/net/ipv6_route: every table, without their names, so all but the node's addresses count as `main`. */
function ipv6Routes(lines: Lines): KernelRoute[] {
  return lines.flatMap((text) => {
    if (!PROC_ROUTE6_LINE.test(text)) return [];
    const [target, prefix, , sourcePrefix, gateway, metric, , , flagText, device] = wordsOf(text);
    const destination = parseCidr(`${ipv6Of(target)}/${hex(prefix)}`);
    const flags = hex(flagText);
    const isIrrelevant = hex(sourcePrefix) > 0 || flags & (ANYCAST | CACHED) || target?.startsWith('ff');
    if (!destination || isIrrelevant || metric === NO_ROUTE_METRIC) return [];
    const type = flags & LOCAL ? 'local' : flags & REJECT ? 'blackhole' : 'unicast';
    const hop = { device, ...(flags & GATEWAY && { gateway: ipv6Of(gateway) }) };
    const table = type === 'local' ? 'local' : 'main';
    return withText({ destination, table, type, nextHops: type === 'blackhole' ? [] : [hop], metric: hex(metric) });
  });
}

/** Any of /proc/net/route, fib_trie and ipv6_route, one after the other. */
export function parseProcRoutes(lines: Lines): KernelRoute[] {
  const trie = trieRoutes(lines);
  // /proc/net/route prints `throw` like `blackhole`, and `prohibit` like `unreachable`.
  const refusals = new Map(
    trie
      .filter(({ table, type }) => table === 'main' && type !== 'unicast')
      .map(({ destination, type }) => [formatCidr(destination), type]),
  );
  const main = mainRoutes(lines).map((route) =>
    route.type === 'unicast'
      ? route
      : withText({ ...route, type: refusals.get(formatCidr(route.destination)) ?? route.type }),
  );
  return [...main, ...trie.filter(({ table }) => table !== 'main'), ...ipv6Routes(lines)];
}

/** Whether fib_trie shows `main` and `local` as one table, which they are until an IPv4 policy rule is first added. */
export function hasNoPolicyRules(lines: Lines): boolean {
  const [main, local] = [lines.indexOf('Main:'), lines.indexOf('Local:')];
  return main >= 0 && lines.slice(main, local).some((text) => text.endsWith('host LOCAL'));
}
