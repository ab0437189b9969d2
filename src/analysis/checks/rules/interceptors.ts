// Other programs' rules that intercept a Service's packets, or keep kube-proxy's rules from seeing them.
import { formatSocket } from '../../../base/net/socket.ts';
import { IPVS_DEVICE } from '../../../kernel/ipvs/device.ts';
import { describeLocation } from '../../../kernel/walk/describe.ts';
import { isRefusal, type Outcome, type RuleStep, stepsOf } from '../../../kernel/walk/types.ts';
import type { FrontendAddress } from '../../traffic/clients.ts';
import type { NodeDataplane } from '../../traffic/dataplane.ts';

export function isInNat({ allRules }: NodeDataplane, { location }: RuleStep): boolean {
  if (location.store !== 'nftables') return location.table === 'nat';
  const bases = allRules.bases.filter(({ chain }) => chain.table === location.table);
  const base = bases.find(({ chain }) => chain.name === location.name);
  return base?.nat ?? (bases.every(({ nat }) => nat) || /nat/i.test(location.name));
}

export function interceptorOf(dataplane: NodeDataplane, outcome: Outcome): RuleStep | undefined {
  const { trail: last, backend, verdict, gaveUp } = outcome;
  const foreign = stepsOf(last).filter(({ location }) => !location.own);
  const translator = foreign.find(({ does }) => does === 'dnat' || does === 'redirect');
  if (translator || backend !== undefined || gaveUp) return translator;
  if (verdict === 'unknown') {
    return last && !last.location.own && (isInNat(dataplane, last) || /tproxy|dnat/i.test(last.text))
      ? last
      : undefined;
  }
  if (isRefusal(outcome) && !last?.location.own) return undefined;
  const inNat = foreign.filter((step) => isInNat(dataplane, step));
  const leavesBuiltIn = ({ does, location }: RuleStep): boolean =>
    ['accept', 'return', 'goto'].includes(does) && /^(?:PREROUTING|OUTPUT)$/.test(location.name);
  return (
    foreign.find(({ does }) => does === 'notrack') ??
    inNat.findLast(leavesBuiltIn) ??
    inNat.find(({ does }) => does === 'accept')
  );
}

export function isSameRule(one: RuleStep, other: RuleStep | undefined): boolean {
  return one.number === other?.number && describeLocation(one.location) === (other && describeLocation(other.location));
}

/** A node-local DNS cache binds the Service's address to the node and turns conntrack off for it. */
export function isLocalCache(
  { facts, rules }: NodeDataplane,
  { ip, port }: FrontendAddress,
  { does, text }: RuleStep,
): boolean {
  if (does !== 'notrack' || port !== 53) return false;
  if (text.includes('NodeLocal DNS')) return true;
  if (facts.addresses.length > 0)
    return facts.addresses.some((bound) => bound.ip === ip && bound.device !== IPVS_DEVICE);
  const rawRules = rules.iptables.flatMap(({ tables }) => tables.get('raw')?.chains.get('PREROUTING')?.rules ?? []);
  return rawRules.some((rule) => rule.includes('169.254.'));
}

/**
 * No dump shows which of two NAT chains with equal priority runs first, but a recent connection shows where it was
 * sent. An established connection, or a UDP flow that was answered, does not count: it may be older than either chain.
 */
export class RecentTranslations {
  private readonly dataplane: NodeDataplane;
  private flows: Map<string, string> | undefined;

  constructor(dataplane: NodeDataplane) {
    this.dataplane = dataplane;
  }

  /** The conntrack entry of a connection that this outcome describes. */
  entryFor({ opening, backend }: Outcome): string | undefined {
    this.flows ??= new Map(
      this.dataplane.context.state.flows
        .filter(({ replied, state }) => !replied || (state !== undefined && state !== 'ESTABLISHED'))
        .map(({ protocol, original, reply, text }) => [
          `${protocol} ${formatSocket(original.destination)} ${formatSocket(reply.source)}`,
          text,
        ]),
    );
    return this.flows.get(`${opening.protocol} ${formatSocket(opening.destination)} ${backend}`);
  }
}
