// kube-proxy's log, in klog's text or JSON form, with or without what a runtime or journal puts before each line.

import { shortened } from '../../../base/util.ts';
import type { NodeState } from '../../../model/evidence.ts';
import { parseMode } from '../config/config.ts';
import { parseRelease } from '../config/release.ts';
import type { ProxyMode, Release } from '../config/types.ts';

export interface LogEntry {
  /** klog's `MMDD hh:mm:ss.ffffff`, which has no year; or milliseconds since the epoch. */
  stamp: string | number | undefined;
  isError: boolean;
  /** The message first, without its header. */
  lines: string[];
}

const RUNTIME_PREFIX = /^\d{4}-\d\d-\d\dT\S+ (?:std(?:out|err) [FP] ?)?/;
const KLOG_HEADER = /(?:^|\s)([IWEF])(\d{4} \d\d:\d\d:\d\d\.\d+) +\d+ \S+\] (.*)/;

function jsonEntry(line: string): LogEntry | undefined {
  if (!line.startsWith('{"')) return undefined;
  try {
    const { ts, msg, err, caller: _, v: _level, ...values } = JSON.parse(line);
    const pairs = Object.entries(values).map(([key, value]) => ` ${key}=${JSON.stringify(value)}`);
    const lines = [`"${msg}"${pairs.join('')}`, ...(err === undefined ? [] : String(err).split('\n'))];
    return { stamp: typeof ts === 'number' ? ts : undefined, isError: err !== undefined, lines };
  } catch {
    return undefined;
  }
}

export function parseLog(text: string): LogEntry[] {
  const entries: LogEntry[] = [];
  for (const raw of text.split(/\r?\n/)) {
    const line = raw.replace(RUNTIME_PREFIX, '');
    const [, level, stamp, message] = KLOG_HEADER.exec(line) ?? [];
    const entry = message === undefined ? jsonEntry(line) : { stamp, isError: level !== 'I', lines: [message] };
    const last = entries.at(-1);
    if (entry) entries.push(entry);
    else if (line.trim() === '') continue;
    else if (last && (/^\s/.test(line) || last.isError) && !line.startsWith('time="')) last.lines.push(line);
    else entries.push({ stamp: undefined, isError: /^(error|panic|fatal)\b/i.test(line), lines: [line] });
  }
  return entries;
}

export const logOf = (state: Pick<NodeState, 'proxyLog'>): LogEntry[] => parseLog(state.proxyLog ?? '');

/** Milliseconds since the epoch, taking the year that lands closest to `near`. Containers log in UTC. */
export function timeOf({ stamp }: LogEntry, near: number): number | undefined {
  if (typeof stamp !== 'string') return stamp;
  const year = new Date(near).getUTCFullYear();
  return [year - 1, year, year + 1]
    .map((each) => Date.parse(`${each}-${stamp.slice(0, 2)}-${stamp.slice(2, 4)}T${stamp.slice(5)}Z`))
    .filter(Number.isFinite)
    .sort((left, right) => Math.abs(left - near) - Math.abs(right - near))[0];
}

const MAX_QUOTE_LENGTH = 400;

/** The start of an entry, short enough for a report. */
export function quoted({ lines }: LogEntry, most = 4): string[] {
  return lines
    .map((line) => line.trim().replace(/ err=<$/, ''))
    .filter((line) => !/^([~^ ]*|>.*|Try `.*)$/.test(line))
    .slice(0, most)
    .map((line) => shortened(line, MAX_QUOTE_LENGTH));
}

const VERSION = /^(?:"Version info" version="|Version: )(v[\w.+-]+)/;
const SYNC_ERROR =
  /^"?(Failed to (execute iptables-restore|ensure (that )?(\w+ )?(chain|dummy)|make sure (existence of )?ip ?set|create dummy|(add|update) IPVS service|sync service)|nftables sync failed)/i;
/** `Failed to delete endpoint connections`, `Failed to clear udp conntrack`, `Failed to list conntrack entries`. */
const FLOW_CLEANUP_ERROR = /^"?Failed to (delete|clear|list) [^"]*(connections|conntrack)/i;
const API_ERROR =
  /failed to (watch|list)\b.*\*v1(beta1)?\.(Service|EndpointSlice|Endpoints|Node)\b|Failed to retrieve node info(?!.*not found)/i;

function lastMatch(entries: LogEntry[], pattern: RegExp): string | undefined {
  return pattern.exec(entries.findLast(({ lines }) => pattern.test(lines[0] ?? ''))?.lines[0] ?? '')?.[1];
}

export function releaseInLog(entries: LogEntry[]): Release | undefined {
  return parseRelease(lastMatch(entries, VERSION) ?? '');
}

export function modeInLog(entries: LogEntry[]): ProxyMode | undefined {
  const name = lastMatch(entries, /^"?Using (\w+) Proxier/);
  return name === undefined ? undefined : parseMode(name);
}

/** A file may hold several runs. Only the last one's errors count. */
function errorsOfLastRun(entries: LogEntry[], pattern: RegExp): LogEntry[] {
  const start = entries.findLastIndex(({ lines }) => VERSION.test(lines[0] ?? ''));
  return entries.slice(start + 1).filter(({ isError, lines }) => isError && pattern.test(lines.join(' ')));
}

export const syncErrors = (entries: LogEntry[]): LogEntry[] => errorsOfLastRun(entries, SYNC_ERROR);

export const flowCleanupErrors = (entries: LogEntry[]): LogEntry[] => errorsOfLastRun(entries, FLOW_CLEANUP_ERROR);

export const apiErrors = (entries: LogEntry[]): LogEntry[] => errorsOfLastRun(entries, API_ERROR);

/** The node that kube-proxy looked for and did not find. */
export function missingNodeInLog(entries: LogEntry[]): { name: string; entry: LogEntry } | undefined {
  for (const entry of entries.toReversed()) {
    const match = /nodes? \\?"([\w.-]+)\\?" not found|waiting for node %q to exist" ([\w.-]+)=/.exec(
      entry.lines[0] ?? '',
    );
    if (match) return { name: (match[1] ?? match[2]) as string, entry };
  }
  return undefined;
}

/** The last error of a process that ended, or else its last log entry. */
export function exitLogEntry(entries: LogEntry[]): LogEntry | undefined {
  const tail = entries.slice(-5);
  return tail.findLast(({ isError, lines }) => isError && !/may be incomplete/.test(lines[0] ?? '')) ?? tail.at(-1);
}
