// The node's routing: with `ip` where the image has it, and otherwise from /proc and /sys.
import { parseConntrack } from '../../../kernel/conntrack/parse.ts';
import { routeFinder } from '../../../kernel/network/lookup.ts';
import { mergeDevices, parseSysDevices } from '../../../kernel/network/parse-devices.ts';
import { parseProcRoutes } from '../../../kernel/network/parse-proc-routes.ts';
import type { EvidenceKind, Gap } from '../../../model/evidence.ts';
import { NodeFailure } from '../failure.ts';
import type { ReadingBuilder } from './evidence.ts';
import { type Command, type CommandOutcome, succeeded, type Toolbox } from './toolbox.ts';

/** The shell's own code for a missing program would say that the image has no shell. */
const NEEDS_IP = 3;
const DEVICE_FILES = ['flags', 'carrier', 'mtu', 'address', 'type', 'ifindex', 'iflink', 'uevent', 'tun_flags'];
const LINKED_FILES = ['master/uevent', 'brport/hairpin_mode', 'lower_*/ifindex'];
const SYS_FILES = [...DEVICE_FILES, ...LINKED_FILES].map((file) => `/sys/class/net/*/${file}`).join(' ');

/** For each kind, the first of these that the image can run. */
export const NETWORK_SCRIPTS = {
  routes:
    'ip route show table all || { cat /proc/net/route /proc/net/fib_trie && { cat /proc/net/ipv6_route || :; }; }',
  // BusyBox's ip, which has no -V, leaves the `not` out of a rule. Rules that have one select by mark.
  'routing-rules': `{ ip -V >&2 || ! ip rule | grep -q fwmark; } && ip -4 rule && { ip -6 rule || :; } || exit ${NEEDS_IP}`,
  links: `ip -d link || { grep -sH '' ${SYS_FILES}; grep -sH ' 0*:.... 0*:0000 ' /proc/net/udp /proc/net/udp6; :; }`,
  neighbours: '{ ip neigh && ip neigh show nud noarp; } || cat /proc/net/arp',
  fdb: `bridge fdb show || ip -f bridge neigh show nud all || exit ${NEEDS_IP}`,
  'ip-counters': 'grep TcpExt: /proc/net/netstat',
  sysctls: "grep -sH '' /proc/sys/net/ipv4/conf/*/rp_filter /proc/sys/net/ipv4/conf/*/forwarding; :",
} satisfies Partial<Record<EvidenceKind, string>>;

const KINDS = Object.keys(NETWORK_SCRIPTS) as (keyof typeof NETWORK_SCRIPTS)[];

export const NETWORK_COMMANDS: Command[] = KINDS.map((kind) => ({ argv: ['sh', '-c', NETWORK_SCRIPTS[kind]] }));

const NO_IP: Gap = {
  reasonCode: 'tool-missing',
  reason:
    "Policy rules and a tunnel's id and forwarding entries need iproute2's ip. Give --image with one that has it.",
};

/** Takes the outcomes of `NETWORK_COMMANDS`. */
export function takeNetwork(evidence: ReadingBuilder, outcomes: CommandOutcome[]): void {
  for (const [index, kind] of KINDS.entries()) {
    const outcome = outcomes[index] as CommandOutcome;
    if (!(outcome instanceof NodeFailure) && outcome.exitCode === NEEDS_IP) evidence.gaps[kind] = NO_IP;
    // These add to the node's other sysctls, whose gap is not theirs to set.
    else if (kind !== 'sysctls' || succeeded(outcome)) evidence.take(kind, NETWORK_COMMANDS[index] as Command, outcome);
  }
}

const TUNNEL_COMMANDS: [EvidenceKind, Command][] = [
  ['links', { argv: ['ip', '-d', 'link'] }],
  ['neighbours', { argv: ['ip', 'neigh'] }],
  ['fdb', { argv: ['ip', '-f', 'bridge', 'neigh', 'show', 'nud', 'all'] }],
];

/** Whether a connection that entered a VXLAN device, of which only /sys was read, is waiting for its first reply. */
function suspectsTunnel({ outputs }: ReadingBuilder): boolean {
  const linesOf = (kind: EvidenceKind, word = ''): string[] =>
    outputs
      .filter((output) => output.kind === kind && output.text.includes(word))
      .flatMap(({ text }) => text.split('\n'));
  const devices = mergeDevices(parseSysDevices(linesOf('links', 'DEVTYPE=vxlan')));
  if (devices.size === 0) return false;
  const find = routeFinder({ routes: parseProcRoutes(linesOf('routes')), rules: undefined, devices, neighbours: [] });
  const waiting = parseConntrack(
    linesOf('conntrack', ' SYN_SENT ').filter((line) => line.includes(' SYN_SENT ')),
  ).value;
  return waiting.some(({ reply }) => {
    const result = find({ destination: reply.source.ip });
    return result.kind === 'forward' && devices.get(result.route.nextHops[0]?.device ?? '')?.kind === 'vxlan';
  });
}

/** A second pod, whose image has `ip`, is worth its start only when a tunnel seems to lose packets. */
export async function readSuspectTunnel(tools: Toolbox, evidence: ReadingBuilder): Promise<void> {
  if (evidence.gaps.fdb !== NO_IP || !suspectsTunnel(evidence)) return;
  const outcomes = await tools.run(TUNNEL_COMMANDS.map(([, command]) => command));
  if (!outcomes.every(succeeded)) return;
  for (const [index, [kind]] of TUNNEL_COMMANDS.entries()) evidence.replace(kind, outcomes[index]?.stdout ?? '');
}
