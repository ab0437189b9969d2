// What others' rules do to one client's packets, found by walking kube-proxy's rules alone and then the whole node.

import { groupBy, memoize } from '../../../base/util.ts';
import type { ServicePortPlan } from '../../../dataplane/kube-proxy/plan/types.ts';
import { describeLocation } from '../../../kernel/walk/describe.ts';
import { walk } from '../../../kernel/walk/index.ts';
import { type Outcome, type RuleStep, stepsOf } from '../../../kernel/walk/types.ts';
import type { FindingCode } from '../../catalogue/index.ts';
import type { Client, FrontendAddress } from '../../traffic/clients.ts';
import type { NodeDataplane } from '../../traffic/dataplane.ts';
import { forwarded, whyNotBackend } from '../../traffic/effect.ts';
import type { Severity } from '../../types.ts';
import { isHostPort, isOtherProxy, isPolicyEngine } from './culprit.ts';

export interface Interference {
  /** `undecided` leaves the node's rules not checked. `policy` is told only for a TARGET. */
  code: FindingCode | 'undecided' | 'policy';
  severity: Severity;
  client: Client;
  /** Follows "Traffic from X to Y". */
  words: string;
  culprit: RuleStep;
  /** The last match before it that could not be decided. */
  doubt: RuleStep | undefined;
  outcome: Outcome;
}

const arrivals = memoize(forwarded);
const byBackend = memoize((outcomes: Outcome[]) => groupBy(outcomes, ({ backend }) => backend));

type InterferenceCause = Pick<Interference, 'code' | 'severity' | 'words' | 'culprit'>;

export function isRefusal({ verdict }: Outcome): boolean {
  return verdict === 'drop' || verdict === 'reject';
}

function isInNat({ allRules: whole }: NodeDataplane, { location }: RuleStep): boolean {
  if (location.store !== 'nftables') return location.table === 'nat';
  const bases = whole.bases.filter(({ chain }) => chain.table === location.table);
  return (
    bases.find(({ chain }) => chain === location)?.nat ?? (bases.every(({ nat }) => nat) || /nat/i.test(location.name))
  );
}

/** The step of others' that took the packet, or kept kube-proxy's rules from seeing it. */
function takerOf(dataplane: NodeDataplane, outcome: Outcome, steps: RuleStep[]): RuleStep | undefined {
  const foreign = steps.filter(({ location }) => !location.own);
  const last = steps.at(-1);
  const translator = foreign.find(({ does }) => does === 'dnat' || does === 'redirect');
  if (translator || outcome.backend !== undefined) return translator;
  if (outcome.verdict === 'unknown')
    return last && (isInNat(dataplane, last) || /tproxy|dnat/i.test(last.text)) ? last : undefined;
  if (isRefusal(outcome) && !last?.location.own) return undefined;
  const skips = ({ does }: RuleStep): boolean => does === 'accept' || does === 'return' || does === 'goto';
  const inNat = foreign.filter(
    (step) => skips(step) && isInNat(dataplane, step) && /^(?:PREROUTING|OUTPUT)$/.test(step.location.name),
  );
  return (
    foreign.find(({ does }) => does === 'notrack') ??
    inNat.at(-1) ??
    foreign.find((step) => step.does === 'accept' && isInNat(dataplane, step))
  );
}

/** A node-local DNS cache binds the Service's address to the node and turns conntrack off for it. */
function isLocalCache(
  { facts, context }: NodeDataplane,
  frontendAddress: FrontendAddress,
  { does, text }: RuleStep,
): boolean {
  if (does !== 'notrack' || frontendAddress.port !== 53) return false;
  if (text.includes('NodeLocal DNS')) return true;
  const cacheRule = (rule: string): boolean => rule.includes('169.254.');
  return (
    facts.addresses.some(({ ip, device }) => ip === frontendAddress.ip && device !== 'kube-ipvs0') ||
    (facts.addresses.length === 0 &&
      context.state.rules.iptables.some(({ tables }) =>
        tables.get('raw')?.chains.get('PREROUTING')?.rules.some(cacheRule),
      ))
  );
}

function judgeTaking(
  culprit: RuleStep,
  outcome: Outcome,
  certain: boolean,
  alone: Outcome[],
  plan: ServicePortPlan,
): InterferenceCause | undefined {
  const { location, does } = culprit;
  const { backend } = outcome;
  const where = describeLocation(location);
  if (isOtherProxy(location) && backend !== undefined) {
    const isRight = arrivals(alone).has(backend);
    const then = isRight ? 'which is right only until the endpoints change' : whyNotBackend(backend, plan);
    const words = `can be taken by a second set of kube-proxy rules, in ${location.store}, and sent to ${backend}, ${then}`;
    return { code: 'rules-two-sets', severity: isRight ? 'warning' : 'error', words, culprit };
  }
  if (backend === undefined ? arrivals(alone).size === 0 : arrivals(alone).has(backend) && alone.length === 1)
    return undefined;
  if (!certain) return { code: 'undecided', severity: 'info', words: `may be taken by a rule in ${where}`, culprit };
  if (isHostPort(location)) {
    return {
      code: 'rules-host-port-shadow',
      severity: 'error',
      words: `goes to ${backend}, since a hostPort rule comes first`,
      culprit,
    };
  }
  const how = does === 'notrack' ? 'turns off connection tracking for it' : 'comes before kube-proxy';
  const words = backend
    ? `is sent to ${backend} by a rule in ${where}`
    : `reaches no backend, since a rule in ${where} ${how}`;
  return { code: 'rules-shadowed', severity: 'error', words, culprit };
}

function judgeRefusal(steps: RuleStep[], outcome: Outcome, certain: boolean): InterferenceCause {
  const culprit = steps.at(-1) as RuleStep;
  const fate = outcome.verdict === 'reject' ? 'rejected' : 'dropped';
  const by = `${culprit.number === undefined ? 'the policy of' : 'a rule in'} ${describeLocation(culprit.location)}`;
  if (isPolicyEngine(culprit.location)) {
    return {
      code: 'policy',
      severity: 'info',
      words: `may be ${fate} by a network policy, in ${describeLocation(culprit.location)}`,
      culprit,
    };
  }
  if (!certain) return { code: 'rules-may-drop', severity: 'info', words: `may be ${fate} by ${by}`, culprit };
  if (isOtherProxy(culprit.location)) {
    const words = `is ${fate} by a second set of kube-proxy rules, in ${culprit.location.store}`;
    return { code: 'rules-two-sets', severity: 'error', words, culprit };
  }
  const way = outcome.backend ? ` on its way to ${outcome.backend},` : '';
  return { code: 'rules-dropped', severity: 'error', words: `is ${fate}${way} by ${by}`, culprit };
}

/** The packet still arrives, but others' rules undo a part of what kube-proxy's do. */
function judgeArrival(
  dataplane: NodeDataplane,
  steps: RuleStep[],
  outcome: Outcome,
  alone: Outcome[],
  found: Outcome[],
): InterferenceCause | undefined {
  const foreign = steps.filter(
    ({ location, does }) => !location.own && ['accept', 'return', 'mark', 'notrack'].includes(does),
  );
  const verdict = (culprit: RuleStep | undefined, what: string): InterferenceCause | undefined =>
    culprit && {
      code: 'rules-shadowed',
      severity: 'warning',
      words: `${what}, because of a rule in ${describeLocation(culprit.location)}`,
      culprit,
    };
  if (alone.every(isRefusal)) {
    return outcome.certain
      ? verdict(
          foreign.find(({ does }) => does === 'accept'),
          'gets through although kube-proxy would refuse it',
        )
      : undefined;
  }
  const ways = byBackend(found).get(outcome.backend) ?? [];
  if (!arrivals(alone).get(outcome.backend ?? '')?.masquerade || ways.some(({ masquerade }) => masquerade))
    return undefined;
  const culprit = foreign.findLast(
    (step) => step.does === 'mark' || step.does === 'notrack' || isInNat(dataplane, step),
  );
  return verdict(culprit, `reaches ${outcome.backend} without being masqueraded`);
}

export function interferenceWith(
  dataplane: NodeDataplane,
  frontendAddress: FrontendAddress,
  client: Client,
  plan: ServicePortPlan,
): Interference[] {
  const found = walk(dataplane.allRules, client.sender, frontendAddress);
  const alone = walk(dataplane.proxyOnly, client.sender, frontendAddress);
  const should = arrivals(alone);
  const does = forwarded(found);
  const trails = found.map(({ trail }) => stepsOf(trail));
  const takers = found.map((outcome, at) => takerOf(dataplane, outcome, trails[at] as RuleStep[]));
  const allTaken = found.every((outcome, at) => outcome.verdict !== 'unknown' && (takers[at] || isRefusal(outcome)));
  const mayPass = found.some(({ verdict }) => verdict === 'unknown');
  return found.flatMap((outcome, at) => {
    const steps = trails[at] as RuleStep[];
    const taker = takers[at];
    const { backend } = outcome;
    let verdict: InterferenceCause | undefined;
    if (taker) {
      if (!isLocalCache(dataplane, frontendAddress, taker))
        verdict = judgeTaking(taker, outcome, outcome.certain || allTaken, alone, plan);
    } else if (outcome.verdict === 'forward') verdict = judgeArrival(dataplane, steps, outcome, alone, found);
    else if (
      outcome.verdict !== 'untouched' &&
      !outcome.trail?.location.own &&
      (backend ? should.has(backend) : should.size > 0)
    ) {
      const noWayThrough = !mayPass && (backend ? !does.has(backend) : does.size === 0);
      // When a network policy decides on some of the ways, the others are only what is left if it does not.
      const alongside = byBackend(found)
        .get(backend)
        ?.some((other) => other.trail && isRefusal(other) && isPolicyEngine(other.trail.location));
      verdict = judgeRefusal(steps, outcome, (outcome.certain || noWayThrough) && !alongside);
    }
    return verdict ? [{ ...verdict, client, outcome, doubt: steps.findLast(({ doubt }) => doubt) }] : [];
  });
}
