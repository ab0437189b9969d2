// Reads neighbours, forwarding databases and the counter of the reverse-path filter.
import { canonicalIp } from '../../base/net/address.ts';
import { badLine, type Lines, type Parsed, type ParseProblem, wordsOf } from '../parsed.ts';
import type { ForwardingEntry, Neighbour } from './types.ts';
import { addressAfter, MAC, macAfter, numberAfter, wordAfter } from './words.ts';

const STATE = /^(PERMANENT|NOARP|REACHABLE|STALE|NONE|INCOMPLETE|DELAY|PROBE|FAILED)$/;
const ARP_COMPLETE = 0x2;
const ARP_PERMANENT = 0x4;

function parseEach<Entry>(
  lines: Lines,
  expected: string,
  parse: (words: string[]) => Entry[] | undefined,
): Parsed<Entry[]> {
  let flaw: ParseProblem | undefined;
  const value = lines.flatMap((text, line) => {
    const entries = text === '' ? [] : parse(wordsOf(text));
    if (!entries) flaw ??= badLine(lines, line, expected);
    return entries ?? [];
  });
  return { value, flaw };
}

/** /proc/net/arp does not tell an entry that has failed from one that is still being asked for. */
function arpEntry([ip = '', , flagText, mac = '', , device]: string[]): Neighbour[] | undefined {
  const flags = Number(flagText);
  if (!device || !canonicalIp(ip)) return undefined;
  if (!(flags & ARP_COMPLETE)) return [{ ip, device, state: 'INCOMPLETE' }];
  return [{ ip, device, mac: MAC.exec(mac)?.[0], state: flags & ARP_PERMANENT ? 'PERMANENT' : 'STALE' }];
}

/** `ip neigh`, or /proc/net/arp. */
export function parseNeighbours(lines: Lines): Parsed<Neighbour[]> {
  return parseEach(lines, 'a neighbour', (words) => {
    if (words[0] === 'IP' || words.includes('proxy')) return [];
    if (words[1]?.startsWith('0x')) return arpEntry(words);
    const [ip, device] = [canonicalIp(words[0] as string), wordAfter(words, 'dev')];
    const state = words.find((word) => STATE.test(word));
    return ip && device && state ? [{ ip, device, mac: macAfter(words, 'lladdr'), state }] : undefined;
  });
}

const isMulticast = (mac: string): boolean => (Number.parseInt(mac.slice(0, 2), 16) & 1) === 1;

/**
 * `bridge fdb`, or `ip -f bridge neigh`, which prints the same entries like neighbours. `only` is the device that
 * the command named: its lines then do not repeat it.
 */
export function parseForwarding(lines: Lines, only?: string): Parsed<ForwardingEntry[]> {
  return parseEach(lines, 'a forwarding entry', (words) => {
    const [first = ''] = words;
    const mac = MAC.exec(first)?.[0] ?? macAfter(words, 'lladdr');
    const device = wordAfter(words, 'dev') ?? only;
    // A device that is not Ethernet has longer or shorter addresses.
    if (!mac && device && /^([\da-f]{2}:){3,}[\da-f]{2}$/.test(wordAfter(words, 'lladdr') ?? first)) return [];
    if (!mac || !device) return undefined;
    if (isMulticast(mac)) return [];
    const remote = addressAfter(words, 'dst') ?? canonicalIp(first);
    return [{ mac, device, remote, id: numberAfter(words, 'vni'), port: numberAfter(words, 'port') }];
  });
}

/** From /proc/net/netstat, `nstat` or `netstat -s`. */
export function parseReversePathDrops(lines: Lines): number | undefined {
  const [names = [], values = []] = lines.filter((text) => text.startsWith('TcpExt: ')).map(wordsOf);
  const named = lines.map((text) => /^\s*(?:TcpExt)?IPReversePathFilter:? +(\d+)/.exec(text)?.[1]).find(Boolean);
  const count = named ?? values[names.indexOf('IPReversePathFilter')];
  return count !== undefined && /^\d+$/.test(count) ? Number(count) : undefined;
}
