// The node's addresses, settings and listening ports, and which parts of netfilter its kernel has loaded.
import { NodeFailure } from '../failure.ts';
import { cat, isAbsent, type ReadingBuilder } from './evidence.ts';
import { type Command, type CommandOutcome, succeeded, type Toolbox } from './toolbox.ts';

const SYSCTLS = [
  'ipv4/ip_forward',
  'ipv4/ip_local_port_range',
  'ipv4/conf/all/route_localnet',
  'ipv4/conf/all/rp_filter',
  'ipv4/conf/all/arp_ignore',
  'ipv4/conf/all/arp_announce',
  'ipv4/vs/conntrack',
  'ipv4/vs/conn_reuse_mode',
  'ipv4/vs/expire_nodest_conn',
  'ipv4/vs/expire_quiescent_template',
  'ipv6/conf/all/forwarding',
  'ipv6/conf/all/disable_ipv6',
  'bridge/bridge-nf-call-iptables',
  'bridge/bridge-nf-call-ip6tables',
  'netfilter/nf_conntrack_count',
  'netfilter/nf_conntrack_max',
  'netfilter/nf_conntrack_tcp_be_liberal',
  'netfilter/nf_conntrack_udp_timeout',
  'netfilter/nf_conntrack_udp_timeout_stream',
].map((name) => `/proc/sys/net/${name}`);

/** Asking the kernel about one of these makes it load the module. A symbol shows those that are built in. */
const MODULE_SYMBOLS = { nf_tables: 'nft_do_chain', ip_set: 'ip_set_test', nf_conntrack_netlink: 'ctnetlink_net_init' };
/** Every kernel has it, so finding it shows that the symbols could be read. */
const KNOWN_SYMBOL = 'nf_hook_slow';

export type Module = keyof typeof MODULE_SYMBOLS;

export interface HostFacts {
  /** Known to be neither loaded nor built in. */
  unloaded: Set<Module>;
  /** Undefined when /proc could not be read, as is the next. */
  tracksConnections: boolean | undefined;
  /** Lines of /proc/net/tcp and tcp6. */
  listeners: string | undefined;
  /** Of the commands that shared the round trip. */
  more: CommandOutcome[];
}

/** For grep, finding nothing is no failure. Nor is a missing file, if it was told to be silent about those. */
function grepped(outcome: CommandOutcome): CommandOutcome {
  const fine = !(outcome instanceof NodeFailure) && outcome.exitCode <= 2 && outcome.stderr === '';
  return fine ? { ...outcome, exitCode: 0 } : outcome;
}

async function unloadedModules(tools: Toolbox, modules: CommandOutcome): Promise<Set<Module>> {
  // A kernel without /proc/modules cannot load any.
  if (!succeeded(modules)) return new Set();
  const unlisted = (Object.keys(MODULE_SYMBOLS) as Module[]).filter(
    (name) => !`\n${modules.stdout}`.includes(`\n${name} `),
  );
  if (unlisted.length === 0) return new Set();
  const patterns = [KNOWN_SYMBOL, ...unlisted.map((name) => MODULE_SYMBOLS[name])].flatMap((symbol) => ['-e', symbol]);
  const [symbols] = await tools.run([{ argv: ['grep', '-F', ...patterns, '/proc/kallsyms'] }]);
  if (!succeeded(symbols) || !symbols.stdout.includes(KNOWN_SYMBOL)) return new Set();
  return new Set(unlisted.filter((name) => !symbols.stdout.includes(MODULE_SYMBOLS[name])));
}

export async function readAddresses(tools: Toolbox, evidence: ReadingBuilder): Promise<void> {
  const [listing] = await tools.tryHere([{ argv: ['ip', '-o', 'address'] }]);
  if (succeeded(listing)) return evidence.add('addresses', listing.stdout);
  const files = [cat('/proc/net/fib_trie'), cat('/proc/net/if_inet6')];
  for (const [index, outcome] of (await tools.run(files)).entries()) {
    if (!isAbsent(outcome)) evidence.take('addresses', files[index] as Command, outcome);
  }
}

export async function readHost(tools: Toolbox, evidence: ReadingBuilder, more: Command[] = []): Promise<HostFacts> {
  const commands: [Command, Command, Command, Command] = [
    { argv: ['grep', '-sH', '', ...SYSCTLS] },
    { argv: ['grep', '-sh', ':0000 0A ', '/proc/net/tcp', '/proc/net/tcp6'] },
    cat('/proc/modules'),
    cat('/proc/sys/kernel/hostname'),
  ];
  const outcomes = (await tools.run([...commands, ...more])) as [
    CommandOutcome,
    CommandOutcome,
    CommandOutcome,
    CommandOutcome,
  ];
  const [sysctls, listeners, modules] = [grepped(outcomes[0]), grepped(outcomes[1]), outcomes[2]];
  evidence.take('sysctls', commands[0], sysctls);
  evidence.take('listeners', commands[1], listeners);
  evidence.take('hostname', commands[3], outcomes[3]);
  if (isAbsent(modules)) evidence.add('modules', '');
  else evidence.take('modules', commands[2], modules);
  return {
    unloaded: await unloadedModules(tools, modules),
    tracksConnections:
      succeeded(sysctls) && sysctls.stdout !== '' ? sysctls.stdout.includes('nf_conntrack_count') : undefined,
    listeners: succeeded(listeners) ? listeners.stdout : undefined,
    more: outcomes.slice(commands.length),
  };
}
