// How the fate of one client's packets differs between the expected rules and kube-proxy's actual ones.
import { formatSocket, parseSocket } from '../../net/socket.ts';
import type { Route } from '../../routes/types.ts';
import { groupBy, listed } from '../../util.ts';
import { type Network, walk } from '../../walk/index.ts';
import type { Outcome } from '../../walk/types.ts';
import type { Client, Door } from './clients.ts';
import type { Site } from './site.ts';

export type EffectKind =
  | 'wrong-backend'
  | 'not-forwarded'
  | 'refused'
  | 'not-refused'
  | 'missing-backend'
  | 'masquerade'
  | 'affinity'
  | 'affinity-time'
  | 'shares'
  | 'undecided';

export interface Effect {
  kind: EffectKind;
  door: Door;
  client: Client;
  /** Follows "Traffic from X to Y". */
  words: string;
  /** A sentence on what the expected rules do. */
  should: string;
  expected: Outcome | undefined;
  actual: Outcome | undefined;
}

type Change = Omit<Effect, 'door' | 'client' | 'should'>;

/** Shares closer than this part of the expected one are the same: iptables rounds them. */
const SHARE_TOLERANCE = 0.01;
const MOST_AFFINITY_WALKS = 32;

export function isMild({ kind }: Effect): boolean {
  return kind === 'shares' || kind === 'affinity-time' || kind === 'undecided';
}

export function percent(share: number): string {
  return `${Number((share * 100).toFixed(share < 0.01 ? 2 : 0))}%`;
}

/** The outcomes that arrive, by backend. */
export function forwarded(outcomes: Outcome[]): Map<string, Outcome> {
  const byBackend = new Map<string, Outcome>();
  for (const outcome of outcomes) if (outcome.verdict === 'forward') byBackend.set(outcome.backend as string, outcome);
  return byBackend;
}

/** Follows "goes to ADDRESS,". */
export function whyNotBackend(address: string, route: Route | undefined): string {
  if (!route) return 'although no Service has that address';
  const endpoint = route.endpoints.find((candidate) => candidate.address === address);
  if (!endpoint) {
    const moved = route.endpoints.find(({ ip }) => ip === parseSocket(address)?.ip);
    return moved ? `although that endpoint's port is ${moved.port}` : 'which no longer serves';
  }
  if (!endpoint.ready) return endpoint.terminating ? 'which is terminating' : 'which is not ready';
  return "which the Service's traffic policy or hints rule out";
}

const FATES = {
  drop: 'dropped',
  reject: 'rejected',
  untouched: 'left alone',
  forward: 'forwarded',
  unknown: 'unknown',
};

function changeOfVerdict(wanted: Outcome[], found: Outcome[], route: Route | undefined): Change | undefined {
  const backends = forwarded(wanted);
  const [expected] = wanted;
  for (const actual of found) {
    const { verdict, backend = '' } = actual;
    if (verdict === 'forward' ? backends.has(backend) : wanted.some((outcome) => outcome.verdict === verdict)) continue;
    const change = (kind: EffectKind, words: string): Change => ({ kind, words, expected, actual });
    const share = found.reduce((sum, other) => sum + (other.verdict === verdict ? other.probability : 0), 0);
    const part = share < 0.999 ? ` ${percent(share)} of the time` : '';
    const should = `it should be ${FATES[expected?.verdict ?? 'unknown']}`;
    if (verdict === 'forward') {
      const isReady = route?.endpoints.some(({ address, ready }) => ready && address === backend);
      return backends.size === 0 && isReady
        ? change('not-refused', `goes to ${backend}, although ${should}`)
        : change('wrong-backend', `goes to ${backend}, ${whyNotBackend(backend, route)}`);
    }
    if (backends.size === 0) {
      const kind = expected?.verdict === 'untouched' ? 'refused' : 'not-refused';
      return change(kind, `is ${FATES[verdict]}, although ${should}`);
    }
    if (verdict === 'untouched')
      return change('not-forwarded', `reaches no backend${part}, since no rule translates it`);
    return change('refused', `is ${FATES[verdict]}${part}, although the Service has a usable endpoint`);
  }
  return undefined;
}

function shareOf(outcomes: Outcome[]): Map<string, number> {
  const shares = new Map<string, number>();
  for (const { verdict, backend = '', probability } of outcomes) {
    if (verdict === 'forward') shares.set(backend, (shares.get(backend) ?? 0) + probability);
  }
  return shares;
}

function changeOfBackends(wanted: Outcome[], found: Outcome[], client: Client): Change | undefined {
  const reached = groupBy(found, ({ verdict, backend }) => (verdict === 'forward' ? backend : undefined));
  for (const [backend, ways] of groupBy(wanted, ({ backend }) => backend)) {
    const [expected] = ways;
    if (backend === undefined || expected?.verdict !== 'forward') continue;
    if (!reached.has(backend)) {
      const words = `never goes to ${backend}, which is ready to serve`;
      return { kind: 'missing-backend', words, expected, actual: found[0] };
    }
    if (client.hairpin && parseSocket(backend)?.ip !== client.sender.ip) continue;
    const actual = reached.get(backend)?.find((outcome) => ways.every((way) => way.masquerade !== outcome.masquerade));
    if (!actual) continue;
    const words = expected.masquerade
      ? `reaches ${backend} without being masqueraded, so replies can miss this node`
      : `is masqueraded on its way to ${backend}, which hides the client's address`;
    return { kind: 'masquerade', words, expected, actual };
  }
  return undefined;
}

function changeOfShares(wanted: Outcome[], found: Outcome[]): Change | undefined {
  const shares = shareOf(found);
  for (const [backend, share] of shareOf(wanted)) {
    const got = shares.get(backend) ?? 0;
    if (Math.abs(got - share) <= share * SHARE_TOLERANCE) continue;
    const words = `goes to ${backend} ${percent(got)} of the time instead of ${percent(share)}`;
    return { kind: 'shares', words, expected: forwarded(wanted).get(backend), actual: forwarded(found).get(backend) };
  }
  return undefined;
}

/** What becomes of a client that went this way when it comes back. IPVS keeps its choice without any rule. */
function returning(network: Network, door: Door, { sender }: Client, first: Outcome): Outcome[] {
  return first.remembers.length === 0 ? [first] : walk(network, { ...sender, remembered: [...first.remembers] }, door);
}

function stickiness(again: Outcome[], backend: string): Outcome['affinitySeconds'] {
  return again.every((outcome) => outcome.backend === backend) ? again[0]?.affinitySeconds : undefined;
}

function changeOfAffinity(
  site: Site,
  door: Door,
  client: Client,
  route: Route | undefined,
  wanted: Outcome[],
  found: Outcome[],
): Change | undefined {
  const reached = forwarded(found);
  let mild: Change | undefined;
  for (const [backend, expected] of [...forwarded(wanted)].slice(0, MOST_AFFINITY_WALKS)) {
    const actual = reached.get(backend);
    if (!actual) continue;
    const wantedAgain = returning(site.expected, door, client, expected);
    const foundAgain = returning(site.own, door, client, actual);
    const astray =
      actual.remembers.length > 0 &&
      (changeOfVerdict(wanted, foundAgain, route) ?? changeOfBackends(wantedAgain, foundAgain, client));
    if (astray && astray.kind !== 'missing-backend')
      return { ...astray, words: `${astray.words}, when the client returns` };
    if (reached.size < 2) continue;
    const [should, does] = [stickiness(wantedAgain, backend), stickiness(foundAgain, backend)];
    const change = (kind: EffectKind, words: string): Change => ({ kind, words, expected, actual });
    if (should === undefined && does !== undefined) {
      return change('affinity', `sticks to ${backend}, although the Service has no session affinity`);
    }
    if (should !== undefined && does === undefined) {
      return change('affinity', `does not stick to ${backend}, although the Service has session affinity`);
    }
    if (should !== does && does !== 'unknown') {
      mild ??= change('affinity-time', `sticks to ${backend} for ${does} s instead of ${should} s`);
    }
  }
  return mild;
}

function inWords(wanted: Outcome[]): string {
  const backends = [...forwarded(wanted).keys()];
  return backends.length > 0
    ? `It should go to ${listed(backends)}`
    : `It should be ${FATES[wanted[0]?.verdict ?? 'unknown']}`;
}

export function effectOn(site: Site, door: Door, client: Client, route: Route | undefined): Effect | undefined {
  const found = walk(site.own, client.sender, door);
  const wanted = walk(site.expected, client.sender, door);
  const undecided = found.find(({ certain }) => !certain);
  if (undecided && wanted.every(({ certain }) => certain)) {
    const words = `meets a rule that is not understood on its way to ${undecided.backend ?? formatSocket(door)}`;
    return { kind: 'undecided', door, client, words, should: inWords(wanted), expected: wanted[0], actual: undecided };
  }
  const change =
    changeOfVerdict(wanted, found, route) ??
    changeOfBackends(wanted, found, client) ??
    changeOfAffinity(site, door, client, route, wanted, found) ??
    changeOfShares(wanted, found);
  return change && { ...change, door, client, should: inWords(wanted) };
}
