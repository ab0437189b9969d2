// Two hostPort rules for one port: the first wins, and it is often that of a Pod that is gone.

import { formatSocket } from '../../../base/net/socket.ts';
import { groupBy, unique } from '../../../base/util.ts';
import type { Rule } from '../../../kernel/rule.ts';
import { ruleAt } from '../../../kernel/walk/pipeline.ts';
import type { Chain, RuleStep } from '../../../kernel/walk/types.ts';
import type { NodeDataplane } from '../../traffic/dataplane.ts';
import type { Observation } from '../../types.ts';
import { quoteStep, removalSteps } from './advice.ts';

interface Mapping {
  /** `8080/tcp`, with the host address if it has one. */
  port: string;
  ip: string;
  backend: string;
  rule: RuleStep;
  /** Deleting this disarms all of the Pod's mappings. */
  entry: RuleStep;
}

function portOf({ matches }: Rule): string {
  let [port, protocol, address] = ['', '', ''];
  for (const match of matches) {
    if (match.kind === 'name' && match.field === 'protocol') protocol = match.names.join();
    if (match.kind === 'range' && match.field === 'dport') port = `${match.ranges[0]?.first}`;
    if (match.kind === 'range' && match.field === 'daddr') address = ` ${match.ranges[0]?.first}`;
  }
  return `${port}/${protocol}${address}`;
}

function mappingsOf(chain: Chain, entry?: RuleStep): Mapping[] {
  return chain.texts.flatMap((text, at) => {
    const rule = ruleAt(chain, at);
    const action = rule.actions.at(-1);
    const step: RuleStep = { location: chain, text, number: at + 1, does: action?.kind ?? 'continue' };
    if (action?.kind === 'dnat' && action.ip) {
      const backend = formatSocket({ ip: action.ip, port: action.port ?? 0 });
      return [{ port: portOf(rule), ip: action.ip, backend, rule: step, entry: entry ?? step }];
    }
    const target = action?.kind === 'jump' && !entry && chain.neighbour(action.chain);
    return target ? mappingsOf(target, step) : [];
  });
}

export function duplicateHostPorts({ allRules: whole, podIps, context: { cluster } }: NodeDataplane): Observation[] {
  const chains = unique(
    whole.bases.flatMap(
      ({ chain, nat }) =>
        (nat && chain.neighbour(chain.table.endsWith(' cni_hostport') ? 'hostports' : 'CNI-HOSTPORT-DNAT')) || [],
    ),
  );
  const podsKnown = !cluster.gaps.Pod && !cluster.only && cluster.objects.Pod.length > 0;
  return chains.flatMap((chain) =>
    [...groupBy(mappingsOf(chain), ({ port }) => port).values()].flatMap((mappings): Observation[] => {
      const [first] = mappings;
      const second = mappings.find(({ ip }) => ip !== first?.ip);
      if (!first || !second) return [];
      const [port] = first.port.split(' ');
      const isGone = podsKnown && !podIps.has(first.ip);
      const isRight = podsKnown && !isGone && !podIps.has(second.ip);
      const summary = isRight
        ? `hostPort ${port} has a second rule, for ${second.backend}, which no Pod has`
        : `hostPort ${port} goes to ${first.backend}${isGone ? ', which no Pod has,' : ''} and never to ${second.backend}`;
      return [
        {
          code: 'rules-host-port-duplicate',
          severity: isGone ? 'error' : isRight ? 'info' : 'warning',
          cause: `${port}`,
          services: [],
          summary,
          evidence: [quoteStep(first.rule), quoteStep(second.rule)],
          next: isGone || isRight ? removalSteps((isGone ? first : second).entry) : [],
        },
      ];
    }),
  );
}
