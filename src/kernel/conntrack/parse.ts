// Reads `conntrack -L` in its plain and extended forms, /proc/net/nf_conntrack, and the statistics.
import { collectTemporaries } from '../../base/memory.ts';
import { canonicalIp } from '../../base/net/address.ts';
import { parseProtocol, type SocketAddress } from '../../base/net/socket.ts';
import { badLine, type Lines, lastTextLine, type Parsed, type ParseProblem, wordsOf } from '../parsed.ts';
import type { Flow } from '../types.ts';

export const FLOW_START =
  /^(?:\[[\d.]+ *\]\s+)?(?:ipv[46]\s+\d+\s+)?([a-z]\w*)\s+\d+\s+(?:(\d+)\s+)?(?:([A-Z_\d]+)\s+)?(?=src=)/;
export const FLOW_SUMMARY = /^conntrack v\S+ \(conntrack-tools\): (\d+) flow entries have been shown/;

export const SAVED_FLOW = /^-[AI] (?:-t \d+ )?-u [A-Z]/;

const FLOWS_BETWEEN_COLLECTIONS = 200_000;

const TUPLE = 'src=(\\S+) dst=(\\S+) sport=(\\d{1,5}) dport=(\\d{1,5})\\b';
const TUPLES = new RegExp(`^${TUPLE}.*? ${TUPLE}`);

/** A table of a million flows names a few thousand addresses and destinations, so flows share those objects. */
class SocketPool {
  readonly #byAddress = new Map<string, { ip: string | undefined; sockets?: Map<string, SocketAddress> }>();

  /** For a client, whose ports seldom repeat. */
  fresh(address = '', port = ''): SocketAddress | undefined {
    const { ip } = this.#entry(address);
    return ip ? { ip, port: Number(port) } : undefined;
  }

  shared(address = '', port = ''): SocketAddress | undefined {
    const entry = this.#entry(address);
    entry.sockets ??= new Map();
    const socket = entry.sockets.get(port) ?? this.fresh(address, port);
    if (socket) entry.sockets.set(port, socket);
    return socket;
  }

  #entry(address: string): { ip: string | undefined; sockets?: Map<string, SocketAddress> } {
    let entry = this.#byAddress.get(address);
    if (!entry) {
      entry = { ip: canonicalIp(address) };
      this.#byAddress.set(address, entry);
    }
    return entry;
  }
}

/** `other` is a well-formed flow of a protocol that no Service can have. */
function readFlow(text: string, pool: SocketPool): Flow | 'other' | undefined {
  const start = FLOW_START.exec(text);
  if (!start) return undefined;
  const protocol = parseProtocol(start[1] as string);
  if (!protocol) return 'other';
  const found = TUPLES.exec(text.slice(start[0].length));
  if (!found) return undefined;
  const source = pool.fresh(found[1], found[3]);
  const destination = pool.shared(found[2], found[4]);
  const replySource = pool.shared(found[5], found[7]);
  const isMasqueraded = found[6] !== found[1] || found[8] !== found[3];
  const replyDestination = isMasqueraded ? pool.fresh(found[6], found[8]) : source;
  if (!source || !destination || !replySource || !replyDestination) return undefined;
  const flow: Flow = {
    protocol,
    timeout: start[2] ? Number(start[2]) : undefined,
    original: { source, destination },
    reply: { source: replySource, destination: replyDestination },
    zone: text.includes(' zone') ? Number(/ zone(?:-orig)?=(\d+)/.exec(text)?.[1] ?? 0) : 0,
    replied: !text.includes('[UNREPLIED]'),
    assured: text.includes('[ASSURED]'),
    text,
  };
  if (start[3]) flow.state = start[3];
  return flow;
}

/** A line of `conntrack -L -o save`, in the plain form. */
function plainOfSaved(text: string): string {
  const words = wordsOf(text);
  const value = (flag: string): string => (words.includes(flag) ? (words[words.indexOf(flag) + 1] ?? '') : '');
  const tuple = (flags: string[]): string =>
    ['src', 'dst', 'sport', 'dport'].map((name, at) => `${name}=${value(flags[at] as string)}`).join(' ');
  return [
    `${value('-p')} 0 ${value('-t')} ${value('--state')}`,
    tuple(['-s', '-d', '--sport', '--dport']),
    value('-u').includes('SEEN_REPLY') ? '' : '[UNREPLIED]',
    tuple([
      words.includes('-g') ? '-g' : '-r',
      words.includes('-n') ? '-n' : '-q',
      '--reply-port-src',
      '--reply-port-dst',
    ]),
    value('-u').includes('ASSURED') ? '[ASSURED]' : '',
    `zone=${value('-w') || 0}`,
  ].join(' ');
}

/** Checks conntrack's final count, when there is one, against the entries that were seen. */
function countFlaw(lines: Lines, seen: number): ParseProblem | undefined {
  let announced = 0;
  let at = 0;
  lines.forEach((text, line) => {
    const count = text[0] === 'c' ? FLOW_SUMMARY.exec(text)?.[1] : undefined;
    if (count) [announced, at] = [announced + Number(count), line];
  });
  if (announced <= seen) return undefined;
  return { line: at, code: 'filtered', cause: `conntrack printed ${announced} flows but only ${seen} are here` };
}

export function parseConntrack(lines: Lines): Parsed<Flow[]> {
  const flows: Flow[] = [];
  let flaw: ParseProblem | undefined;
  let seen = 0;
  const pool = new SocketPool();
  const last = lastTextLine(lines);
  lines.forEach((text, line) => {
    if (text === '' || text[0] === '#' || FLOW_SUMMARY.test(text)) return;
    const flow = readFlow(text[0] === '-' ? plainOfSaved(text) : text, pool);
    const lostItsEnd = line === last && flows[0]?.text.includes(' use=') && !text.includes(' use=');
    if (++seen % FLOWS_BETWEEN_COLLECTIONS === 0) collectTemporaries();
    if (!flow || lostItsEnd) flaw ??= badLine(lines, line, 'a conntrack entry');
    else if (flow !== 'other') flows.push(text[0] === '-' ? { ...flow, text } : flow);
  });
  return { value: flows, flaw: flaw ?? countFlaw(lines, seen) };
}

/** `conntrack -S` or /proc/net/stat/nf_conntrack, summed over processors. */
export function parseConntrackStats(lines: Lines): Map<string, number> {
  const sums = new Map<string, number>();
  const add = (name: string, count: number): void => {
    // Each processor's row repeats the size of the whole table.
    if (name !== 'cpu' && count >= 0) sums.set(name, count + (name === 'entries' ? 0 : (sums.get(name) ?? 0)));
  };
  let columns: string[] = [];
  for (const text of lines) {
    const words = wordsOf(text);
    if (words[0] === 'entries') columns = words;
    else if (text.startsWith('cpu=')) {
      for (const [, name = '', count] of text.matchAll(/\b(\w+)=(\d+)/g)) add(name, Number(count));
    } else if (words.length === columns.length) {
      for (const [index, name] of columns.entries()) add(name, Number.parseInt(words[index] as string, 16));
    }
  }
  return sums;
}
