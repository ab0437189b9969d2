import type { CommandResult } from '../types.ts';
import { cat, type ReadingBuilder } from './evidence.ts';
import type { HostFacts } from './host.ts';
import { type Command, type CommandOutcome, isMissing, succeeded, type Toolbox } from './toolbox.ts';

/** conntrack says on stderr how many entries it printed. */
function isWhole({ stdout, stderr }: CommandResult): boolean {
  const promised = /(\d+) flow entries have been shown/.exec(stderr)?.[1];
  let lines = 0;
  for (let at = stdout.indexOf('\n'); at >= 0; at = stdout.indexOf('\n', at + 1)) lines++;
  return promised === undefined || lines >= Number(promised);
}

/** Older releases list only IPv4 unless told. */
function listings(allProtocols: boolean): Command[] {
  const filter = allProtocols ? [] : ['-p', 'udp'];
  return ['ipv4', 'ipv6'].map((family) => ({
    argv: ['conntrack', '-L', '-f', family, ...filter, '-o', 'extended'],
    isWhole,
  }));
}

/** Of TCP, only the connections that wait for a reply, and a bounded number of the translated ones. */
const SOME_TCP: Command = {
  argv: [
    'sh',
    '-c',
    `for family in ipv4 ipv6; do
      conntrack -L -f $family -p tcp --state SYN_SENT -o extended | grep -m 2000 .
      conntrack -L -f $family -p tcp --dst-nat -o extended | grep -m 20000 -v SYN_SENT
    done 2>/dev/null; :`,
  ],
};

const STATISTICS: Command = { argv: ['conntrack', '-S'] };
const PROC_STATISTICS = cat('/proc/net/stat/nf_conntrack');

/** With `conntrack`, else from /proc, which some kernels lack, else with the spare image's `conntrack`. */
export async function readFlows(
  tools: Toolbox,
  evidence: ReadingBuilder,
  host: HostFacts,
  allProtocols = true,
): Promise<void> {
  if (host.tracksConnections === false) {
    evidence.add('conntrack', '');
    evidence.add('conntrack-stats', '');
    return;
  }
  const mayAsk = !host.unloaded.has('nf_conntrack_netlink');
  const commands = [STATISTICS, ...listings(allProtocols)];
  let outcomes = mayAsk ? await tools.tryHere(allProtocols ? commands : [...commands, SOME_TCP]) : [];
  const [tcp] = outcomes.splice(commands.length);
  if (!mayAsk || !outcomes.slice(1).every(succeeded)) {
    const [table, statistics] = (await tools.run([cat('/proc/net/nf_conntrack'), PROC_STATISTICS])) as [
      CommandOutcome,
      CommandOutcome,
    ];
    if (succeeded(table)) {
      evidence.add('conntrack', table.stdout);
      return evidence.take('conntrack-stats', PROC_STATISTICS, statistics);
    }
    if (outcomes.some(isMissing)) outcomes = await tools.run(commands);
  }
  if (!mayAsk) {
    const reason =
      'Listing flows would load a kernel module. To allow it, run on the node: modprobe nf_conntrack_netlink';
    return evidence.fill(['conntrack', 'conntrack-stats'], { reasonCode: 'module-not-loaded', reason });
  }
  for (const [index, command] of commands.entries()) {
    evidence.take(command === STATISTICS ? 'conntrack-stats' : 'conntrack', command, outcomes[index] as CommandOutcome);
  }
  if (succeeded(tcp) && tcp.stdout !== '') evidence.add('conntrack', tcp.stdout);
}
