// One unusable rule fails a whole sync. This finds it in the tool's error message.

import { canonicalIp } from '../../../base/net/address.ts';
import { listed, sortedUnique } from '../../../base/util.ts';
import type { LogEntry } from '../../../dataplane/kube-proxy/discover/log.ts';
import type { ProxiedPort } from '../../../dataplane/kube-proxy/plan/types.ts';
import type { NodeContext, Remedy } from '../../types.ts';

export interface SyncFailureCause {
  /** Stable from run to run. */
  cause: string;
  /** Completes "kube-proxy cannot write its rules: ". */
  text: string;
  services: string[];
  next: Remedy[];
}

const IPTABLES_MODULES: Record<string, string> = { MARK: 'xt_mark', DNAT: 'xt_nat', REJECT: 'ipt_REJECT' };
const NFT_MODULES: Record<string, string> = {
  numgen: 'nft_numgen',
  masquerade: 'nft_masq',
  dnat: 'nft_nat',
  reject: 'nft_reject',
  ct: 'nft_ct',
};

/** nft prints the error, the command, and carets under the part at fault. Later errors only follow from the first. */
function firstNftError({ lines }: LogEntry): { error: string; command: string; marked: string } | undefined {
  const index = lines.findIndex((line) => /\d: Error: /.test(line));
  const [error, command = '', carets = ''] = lines.slice(index);
  if (index === -1 || error === undefined) return undefined;
  return { error, command, marked: command.slice(carets.indexOf('^'), carets.lastIndexOf('^') + 1) };
}

function missingModule(entry: LogEntry, { profile }: NodeContext): string | undefined {
  const text = entry.lines.join('\n');
  const nft = firstNftError(entry);
  if (nft) {
    if (!/No such file|not supported/.test(nft.error)) return undefined;
    const [word = ''] = nft.marked.split(' ');
    return word === 'fib' ? `nft_fib_ipv${/ ip6 kube-proxy/.test(nft.command) ? 6 : 4}` : NFT_MODULES[word];
  }
  const match = /Couldn't load (?:match|target) `(\w+)'|Extension (\w+) (?:revision \d+|is) not supported/.exec(text);
  const extension = match?.[1] ?? match?.[2];
  if (extension === 'REJECT' && text.includes('ip6tables')) return 'ip6t_REJECT';
  if (extension) return IPTABLES_MODULES[extension] ?? `xt_${extension}`;
  if (/unknown option \\?"--(xor|or|set)-x?mark/.test(text)) return 'xt_mark';
  if (/ip ?set/i.test(entry.lines[0] ?? '') && /not supported|Invalid argument/.test(text)) return 'ip_set';
  const lacksScheduler = /IPVS service|sync service/.test(text) && /no such file/i.test(text);
  return lacksScheduler ? `ip_vs_${profile.config.ipvsScheduler}` : undefined;
}

function servicesWith({ cluster }: NodeContext, test: (port: ProxiedPort) => boolean): string[] {
  return [...cluster.services.values()].filter((state) => state.ports.some(test)).map(({ key }) => key);
}

const SERVICE_KEY = /[a-z0-9][a-z0-9-]*\/[a-z][a-z0-9-]*/g;

/** By the comments in the chain, as the node has it or as it should be. */
function ownersOfChain(context: NodeContext, chain: string): string[] {
  const sources = [...context.state.rules.iptables, ...context.analysis.expectation.expected.iptables];
  const rules = sources.flatMap(({ tables }) => tables.get('nat')?.chains.get(chain)?.rules ?? []);
  return rules.flatMap((rule) => /--comment "([^"]*)"/.exec(rule)?.[1]?.match(SERVICE_KEY) ?? []);
}

function servicesNamed(entry: LogEntry, context: NodeContext): string[] {
  const text = firstNftError(entry)?.command ?? entry.lines.join('\n');
  const address = canonicalIp(/(?:host\/network `|Bad IP address \\?"\[?)([\da-f.:]+)/.exec(text)?.[1] ?? '');
  if (address) {
    return servicesWith(context, (port) => [...port.frontends, ...port.endpoints].some(({ ip }) => ip === address));
  }
  const chain = /KUBE-(?:SVC|SVL|SEP|EXT|XLB|FW)-\w{16}/.exec(text)?.[0];
  if (chain) return ownersOfChain(context, chain);
  return (text.match(SERVICE_KEY) ?? []).filter((key) => context.cluster.services.has(key));
}

function moduleCause(module: string, context: NodeContext, isCertain: boolean): SyncFailureCause {
  const services = module === 'xt_recent' ? servicesWith(context, (port) => port.affinitySeconds !== undefined) : [];
  const need = services.length > 0 ? `, which the session affinity of ${listed(services)} needs` : '';
  return {
    cause: module,
    text: `the node ${isCertain ? 'lacks' : 'has not loaded'} kernel module ${module}${need}`,
    services,
    next: [
      { why: 'Load the module (kube-proxy retries by itself)', changes: true, run: 'node', args: ['modprobe', module] },
    ],
  };
}

function busyChainCause(chain: string, context: NodeContext, services: string[]): SyncFailureCause | undefined {
  for (const { family, backend, tables } of context.state.rules.iptables) {
    for (const [name, { rules }] of tables.get('nat')?.chains ?? []) {
      const index = name.startsWith('KUBE-') ? -1 : rules.findIndex((rule) => rule.endsWith(` ${chain}`));
      if (index === -1) continue;
      const tool = `${family === 'IPv4' ? 'iptables' : 'ip6tables'}${backend ? `-${backend}` : ''}`;
      const args = [tool, '-t', 'nat', '-D', name, String(index + 1)];
      return {
        cause: 'chain in use',
        text: `it cannot delete ${chain}${services.length > 0 ? ` of ${listed(services)}` : ''}, to which chain ${name} still jumps`,
        services,
        next: [{ why: 'Delete the foreign jump', changes: true, run: 'node', args }],
      };
    }
  }
  return undefined;
}

/** With no log, the most likely cause is a module that a Service needs and the node has not loaded. */
function guessWithoutLog(context: NodeContext): SyncFailureCause | undefined {
  const { state, profile } = context;
  const dependsOnModules = state.modules.has('xt_comment') || state.modules.has('xt_conntrack');
  if (profile.mode !== 'iptables' || !dependsOnModules || state.modules.has('xt_recent')) return undefined;
  const culprit = moduleCause('xt_recent', context, false);
  return culprit.services.length > 0 ? culprit : undefined;
}

/**
 * To list its own table, an old nft reads the sets of every table. A table that also crashed our nft is the likely
 * cause.
 */
function crashCause({ state }: NodeContext): SyncFailureCause {
  const tables = state.notes.flatMap(
    (note) => /nft list table (\w+ [\w./-]+) (?:crashed|failed: exit code 13[49])/.exec(note)?.[1] ?? [],
  );
  const where = tables.length > 0 ? ` in table ${listed(tables)}` : '';
  const why =
    "See the sets with the node's own nft; then remove the newer set, or upgrade kube-proxy's image to one with nft 1.0.6.1 or later";
  const args = ['nft', '--terse', 'list', ...(tables[0] ? ['table', ...tables[0].split(' ')] : ['sets'])];
  return {
    cause: 'nft crashes',
    text: `its nft crashes, as an old nft does on a set that a newer one wrote${where}`,
    services: [],
    next: [{ why, changes: false, run: 'node', args }],
  };
}

export function findSyncFailureCause(entry: LogEntry | undefined, context: NodeContext): SyncFailureCause | undefined {
  if (!entry) return guessWithoutLog(context);
  const module = missingModule(entry, context);
  if (module) return moduleCause(module, context, true);
  const text = entry.lines.join('\n');
  if (/nft.*signal: (segmentation fault|aborted)/.test(text)) return crashCause(context);
  if (/xtables(\.| )lock/.test(text)) {
    const next: Remedy[] = [{ why: 'See who holds the lock', changes: false, run: 'node', args: ['lslocks'] }];
    return { cause: 'lock', text: 'another program holds the xtables lock', services: [], next };
  }
  const services = sortedUnique(servicesNamed(entry, context));
  const busyChain = /CHAIN_(?:USER_)?DEL failed.*chain (\S+?)(?:\\n|\s|$)/.exec(text)?.[1];
  const busy = busyChain === undefined ? undefined : busyChainCause(busyChain, context, services);
  if (busy || services.length === 0) return busy;
  const [namespace = '', name = ''] = (services[0] as string).split('/');
  const args = ['-n', namespace, 'get', 'service', name, '-o', 'yaml'];
  return {
    cause: 'rule refused',
    text: `a rule of ${listed(services)} is refused`,
    services,
    next: [{ why: 'Look at the Service behind the refused rule', changes: false, run: 'kubectl', args }],
  };
}
