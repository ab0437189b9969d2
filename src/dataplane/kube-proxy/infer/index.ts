// Infers from a node's rules the settings that no source states. Most are read directly from the rules. For those that
// show only in which endpoints are used, rules are generated for each candidate, and the best match wins.

import { isLinkLocalV6, isLoopback } from '../../../base/net/address.ts';
import { IPVS_DEVICE } from '../../../kernel/ipvs/device.ts';
import type { NodeState } from '../../../model/evidence.ts';
import { podRangesOf } from '../../../model/nodes.ts';
import type { ClusterView } from '../../../model/view.ts';
import { type Settings, withDefaults, withoutUndefined } from '../config/config.ts';
import type { ProxyConfig, ProxyMode, ProxyProfile } from '../config/types.ts';
import { isSilent } from '../discover/signs.ts';
import { expectationOf } from '../expect/index.ts';
import { behaviourOf, GATES, LOOPBACK_GATE } from '../plan/behaviour.ts';
import { inferIpvs } from './ipvs.ts';
import { inferMasquerading } from './masquerading.ts';
import { inferNodePorts, rangesOf } from './node-ports.ts';
import { releasesThatFit } from './release.ts';

/** Each trial generates and compares the whole node. */
const MAX_SERVICES_TO_TRY = 500;
const MAX_ADDRESSES_TO_TRY = 4;
/**
 * A guessed gate or address costs less than one wrong Service, so it wins only if it explains all of a Service's rules.
 */
const SETTING_COST = 0.5;

interface InferenceInputs {
  cluster: ClusterView;
  state: NodeState;
}

interface CandidateScore {
  profile: ProxyProfile;
  guessCost: number;
  /** The Services and shared rules that it leaves unexplained, plus its price. */
  cost: number;
  differences: number;
}

function inferSettings({ cluster, state }: InferenceInputs, mode: ProxyMode): Settings {
  const node = cluster.nodes.get(state.node);
  const podRanges = podRangesOf(node);
  return withoutUndefined({
    ...inferMasquerading(state.rules, mode, podRanges),
    ...inferNodePorts(state.rules, mode, node),
    ...(mode === 'ipvs' && inferIpvs(state, cluster)),
  });
}

/** `guessCost` is the cost of the settings that the profile had to guess. */
function scoreOf(evidence: InferenceInputs, profile: ProxyProfile, guessCost = 0): CandidateScore {
  const real = expectationOf({ ...evidence, profile }).differences.filter(({ residue }) => !residue);
  const services = new Set(real.flatMap(({ owners }) => owners.map(({ service }) => service)));
  const unexplained = services.size + real.filter(({ owners }) => owners.length === 0).length;
  return { profile, guessCost, cost: unexplained + guessCost, differences: real.length };
}

/** At equal cost, the profile that explains more of a Service's rules is better. */
function isBetter(score: Pick<CandidateScore, 'cost' | 'differences'>, than: CandidateScore): boolean {
  return score.cost < than.cost || (score.cost === than.cost && score.differences < than.differences);
}

const canImprove = (score: CandidateScore, guessCost: number): boolean =>
  isBetter({ cost: guessCost, differences: 0 }, score);

function withBestGates(evidence: InferenceInputs, start: ProxyProfile): CandidateScore {
  let best = scoreOf(evidence, start);
  const { minor } = start.release;
  const gates = start.configSource === 'inferred' ? GATES.filter(({ from, to }) => from <= minor && minor <= to) : [];
  for (const { name, switches } of gates) {
    // This one shows in the rules, and was read from them.
    if (name === LOOPBACK_GATE) continue;
    const on = !behaviourOf(start.release)[switches];
    const guessCost = best.guessCost + SETTING_COST;
    // Stale rules look as if a feature were off, and a kube-proxy that does not answer may have stale rules.
    if (!canImprove(best, guessCost) || (!on && isSilent(evidence.state))) continue;
    const { config } = best.profile;
    const profile = { ...start, config: { ...config, featureGates: { ...config.featureGates, [name]: on } } };
    const score = scoreOf(evidence, profile, guessCost);
    if (isBetter(score, best)) best = score;
  }
  return best;
}

/**
 * In nftables mode node ports follow the bind address by default. This keeps them on the same addresses while other
 * bind addresses are tried.
 */
function withNodePortsPinned(evidence: InferenceInputs, profile: ProxyProfile): ProxyConfig {
  const { mode, config } = profile;
  if (mode !== 'nftables' || config.nodePortAddresses.length > 0) return config;
  const nodePortAddresses = expectationOf({ ...evidence, profile }).families.flatMap(({ family, nodePortIps }) =>
    rangesOf(nodePortIps, family),
  );
  return { ...config, nodePortAddresses };
}

/** kube-proxy's own address shows only in whether a load balancer's source ranges admit the node. */
function withBestBindAddress(evidence: InferenceInputs, start: CandidateScore): CandidateScore {
  const { profile } = start;
  const hasRanges = evidence.cluster.objects.Service.some(({ spec }) => spec?.loadBalancerSourceRanges?.length);
  if (profile.configSource !== 'inferred' || !canImprove(start, SETTING_COST) || !hasRanges) return start;
  const config = withNodePortsPinned(evidence, profile);
  return evidence.state.rules.addresses
    .filter(({ ip, device }) => device !== IPVS_DEVICE && !isLoopback(ip) && !isLinkLocalV6(ip))
    .slice(0, MAX_ADDRESSES_TO_TRY)
    .map(({ ip }) => ({ ...profile, config: { ...config, bindAddress: ip } }))
    .map((bound) => scoreOf(evidence, bound, start.guessCost + SETTING_COST))
    .reduce((best, fit) => (isBetter(fit, best) ? fit : best), start);
}

/** `stated` holds what is known. Its release and configuration are replaced where their source is `inferred`. */
export function inferProfile(
  evidence: InferenceInputs,
  stated: ProxyProfile,
  modes: ProxyMode[],
  known: Settings,
): ProxyProfile {
  const candidates = modes.flatMap((mode) => {
    const config =
      stated.configSource === 'inferred'
        ? withDefaults({ ...known, ...inferSettings(evidence, mode) }, mode)
        : stated.config;
    const releases =
      stated.releaseSource === 'inferred'
        ? releasesThatFit(evidence.state.rules, mode, stated.release)
        : [stated.release];
    return releases.map((release): ProxyProfile => ({ ...stated, mode, config, release }));
  });
  const [first = stated] = candidates;
  const isSettled = candidates.length === 1 && stated.configSource !== 'inferred';
  if (isSettled || evidence.cluster.services.size > MAX_SERVICES_TO_TRY) return first;
  let best: CandidateScore = { profile: first, guessCost: 0, cost: Number.POSITIVE_INFINITY, differences: 0 };
  for (const candidate of candidates) {
    const fit = withBestGates(evidence, candidate);
    if (isBetter(fit, best)) best = fit;
    if (best.cost === 0) break;
  }
  return withBestBindAddress(evidence, best).profile;
}
