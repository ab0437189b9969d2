// What a run of this shape cannot see, whatever it reads, and the command that can.
import type { Report } from '../run/contract/report.ts';
import { shellCommand } from '../run/next.ts';
import type { EvidenceFlags } from './flags.ts';
import type { Untested } from './output/text-coverage.ts';
import { commandContext, flagWords } from './run-options.ts';

export function untestedOf({ scope: { targets }, paths = [], coverage }: Report, flags: EvidenceFlags): Untested[] {
  const context = commandContext(flags, undefined);
  const step = (why: string, reach: string[], operands: string[], args: string[] = []): Untested['next'] => {
    const words = ['diagnose', ...operands, ...reach, ...flagWords({ namespace: flags.namespace }), ...args];
    return { why, changes: false, command: shellCommand(['kubectl', 'proxy-doctor', ...words]) };
  };
  const areas = new Set<string>(coverage.map(({ check }) => check));
  // `conntrack` and `endpoints` look at one layer.
  if (!areas.has('rules')) {
    return [{ what: 'the other parts of the path', next: step('Run every check', context.plugin, targets) }];
  }

  const untested: Untested[] = [];
  if (!paths.some(({ client }) => client.pod !== undefined || client.kind === 'outside')) {
    untested.push({
      what: `one client's DNS settings${targets.length > 0 ? ' and NetworkPolicy' : ", NetworkPolicy, and the backends' ports"}`,
      next: step(
        'Follow the connection of a Pod that has the problem',
        context.plugin,
        targets.length > 0 ? targets : ['NAMESPACE/SERVICE'],
        ['--client', flags.client ?? 'NAMESPACE/POD'],
      ),
    });
  }
  if (!areas.has('probe')) {
    const client = flagWords({ client: flags.client, node: flags.node });
    untested.push({
      what: 'faults that only real packets show: a firewall between the nodes, packet loss, a backend that never answers',
      next: step('Send real packets', context.live, targets, [...client, '--probe']),
    });
  }
  return untested;
}
