// Most of a large node's iptables dump is other Services' chains. With only some Services listed, grep leaves those on
// the node. What comes back counts only if it holds every chain that the listed Services' packets can reach.

import { groupBy, pushTo } from '../../../base/util.ts';
import { parseIptablesLine } from '../../../dataplane/kube-proxy/compare/line.ts';
import { cluesOf } from '../../../dataplane/kube-proxy/expect/clues.ts';
import type { ProxiedPort } from '../../../dataplane/kube-proxy/plan/types.ts';
import { iptablesNames, isPortChain, PORT_CHAIN_PREFIX } from '../../../dataplane/kube-proxy/render/names.ts';
import { type ClusterView, coversService } from '../../../model/view.ts';
import { type CommandOutcome, succeeded, type Toolbox } from './toolbox.ts';

/** With fewer entries the whole dump is cheap, and a sample of it too thin to infer settings from. */
const FEWEST_ENTRIES = 300;
/** The chains whose hash starts with this, one in 32, come too: settings that no source states are inferred from them. */
const SAMPLE = 'A';
const MAX_ATTEMPTS = 3;
/** A pipeline has the exit code of its last program, so this line shows that the first ended well. */
const END = '# saved';
const JUMP = new RegExp(`^-A (\\S+) (?:.* )?-[jg] (${PORT_CHAIN_PREFIX}[A-Z2-7]{16})(?: .*)?$`, 'gm');

/** Chains are asked for by the first two letters of their hash, which keeps the pattern short. */
const startOf = (chainOrHash: string): string => chainOrHash.slice(-16, -14);

/** Matches the lines of every port's chain whose hash starts otherwise. */
function unwantedPattern(starts: Set<string>): string {
  const byFirst = groupBy(starts, (start) => start[0]);
  byFirst.delete(SAMPLE);
  const seconds = Array.from(byFirst, ([first, group]) => `|${first}[^${group.map((start) => start[1]).join('')}]`);
  return `^(:|-A )${PORT_CHAIN_PREFIX}([^${SAMPLE}${[...byFirst.keys()].join('')}]${seconds.join('')})`;
}

/** An entry for one address and port of a Service that is not listed, and that no listed port shares. */
function isOthersEntry(chain: string, text: string, cluster: ClusterView, ports: ProxiedPort[]): boolean {
  const line = parseIptablesLine(text);
  if (line.hasNegation) return false;
  const { named, destination } = cluesOf({ tool: 'iptables', family: 'IPv4', kind: 'chain', name: chain }, line);
  if (!named || !destination || coversService(cluster, named.service)) return false;
  const isShared = ({ ip, port }: ProxiedPort['frontends'][number]): boolean =>
    port === destination.port && (ip === undefined || destination.ip === undefined || ip === destination.ip);
  return !ports.some(({ frontends }) => frontends.some(isShared));
}

function follow(dump: string, cluster: ClusterView, ports: ProxiedPort[]): { reached: string[]; entries: number } {
  const targets = new Map<string, string[]>();
  const reached = new Set<string>();
  let entries = 0;
  for (const [text, chain = '', target = ''] of dump.matchAll(JUMP)) {
    if (isPortChain(chain)) pushTo(targets, chain, target);
    else if (isOthersEntry(chain, text, cluster, ports)) entries++;
    else reached.add(target);
  }
  const own = new Set(hashesOf(ports));
  for (const chain of targets.keys()) if (own.has(chain.slice(-16))) reached.add(chain);
  for (const chain of reached) for (const target of targets.get(chain) ?? []) reached.add(target);
  return { reached: [...reached], entries };
}

function hashesOf(ports: ProxiedPort[]): string[] {
  return ports.flatMap((port) => [iptablesNames(port).port, ...port.endpoints.map(iptablesNames(port).endpoint)]);
}

/** The output of an `iptables-save` program, less other Services' chains. Undefined when all of it must be read. */
export async function saveNarrowly(tools: Toolbox, program: string, cluster: ClusterView): Promise<string | undefined> {
  const ports = cluster.services.ports;
  const starts = new Set(hashesOf(ports).map(startOf));
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const script = `{ "$0" && echo '${END}'; } | LC_ALL=C grep -avE "$1"`;
    const [outcome] = (await tools.tryHere([{ argv: ['sh', '-c', script, program, unwantedPattern(starts)] }])) as [
      CommandOutcome,
    ];
    if (!succeeded(outcome) || !outcome.stdout.endsWith(`${END}\n`)) return undefined;
    const dump = outcome.stdout.slice(0, -`${END}\n`.length);
    if (!dump.includes('\n:KUBE-SERVICES ')) return dump;
    const { reached, entries } = follow(dump, cluster, ports);
    if (entries < FEWEST_ENTRIES) return undefined;
    const lacking = reached.map(startOf).filter((start) => start[0] !== SAMPLE && !starts.has(start));
    if (lacking.length === 0) return dump;
    for (const start of lacking) starts.add(start);
  }
  return undefined;
}
