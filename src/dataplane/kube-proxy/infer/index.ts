// Fills in from a node's rules whatever no source states. Shapes are read directly. Traits that show only in which
// endpoints are used are settled by asking the generator which candidate explains the rules best.

import { isLinkLocalV6, isLoopback } from '../../../base/net/address.ts';
import type { NodeState } from '../../../model/evidence.ts';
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
/** A gate or an address is taken to be set only when that explains all of some Service's rules. */
const SETTING_COST = 0.5;

interface InferenceInputs {
  cluster: ClusterView;
  state: NodeState;
}

interface CandidateScore {
  profile: ProxyProfile;
  cost: number;
}

function inferSettings({ cluster, state }: InferenceInputs, mode: ProxyMode): Settings {
  const node = cluster.nodes.get(state.node);
  const podRanges = node?.spec?.podCIDRs ?? (node?.spec?.podCIDR ? [node.spec.podCIDR] : []);
  return withoutUndefined({
    ...inferMasquerading(state.rules, mode, podRanges),
    ...inferNodePorts(state.rules, mode, node),
    ...(mode === 'ipvs' && inferIpvs(state, cluster)),
  });
}

/** How many Services, and pieces of shared plumbing, the profile leaves unexplained. */
function unexplained(evidence: InferenceInputs, profile: ProxyProfile): number {
  const real = expectationOf({ ...evidence, profile }).differences.filter(({ residue }) => !residue);
  const services = new Set(real.flatMap(({ owners }) => owners.map(({ service }) => service)));
  // The last term breaks ties in favour of explaining part of a Service.
  return services.size + real.filter(({ owners }) => owners.length === 0).length + real.length / 1e6;
}

function withBestGates(evidence: InferenceInputs, start: ProxyProfile): CandidateScore {
  let best: CandidateScore = { profile: start, cost: unexplained(evidence, start) };
  let spent = 0;
  const { minor } = start.release;
  const gates = start.configSource === 'inferred' ? GATES.filter(({ from, to }) => from <= minor && minor <= to) : [];
  for (const { name, switches } of gates) {
    // This one shows in the rules, and was read from them.
    if (name === LOOPBACK_GATE) continue;
    const on = !behaviourOf(start.release)[switches];
    const price = spent + SETTING_COST;
    // Rules that missed a change look just as if its feature were off, and a silent kube-proxy misses changes.
    if (best.cost <= price || (!on && isSilent(evidence.state))) continue;
    const { config } = best.profile;
    const profile = { ...start, config: { ...config, featureGates: { ...config.featureGates, [name]: on } } };
    const cost = unexplained(evidence, profile) + price;
    if (cost < best.cost) [best, spent] = [{ profile, cost }, price];
  }
  return best;
}

/** In nftables mode node ports follow the bind address by default. They are to stay where the rules have them. */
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
  if (profile.configSource !== 'inferred' || start.cost <= SETTING_COST || !hasRanges) return start;
  const spent = start.cost - unexplained(evidence, profile) + SETTING_COST;
  const config = withNodePortsPinned(evidence, profile);
  return evidence.state.rules.addresses
    .filter(({ ip, device }) => device !== 'kube-ipvs0' && !isLoopback(ip) && !isLinkLocalV6(ip))
    .slice(0, MAX_ADDRESSES_TO_TRY)
    .map(({ ip }) => ({ ...profile, config: { ...config, bindAddress: ip } }))
    .map((bound) => ({ profile: bound, cost: unexplained(evidence, bound) + spent }))
    .reduce((best, fit) => (fit.cost < best.cost ? fit : best), start);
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
  let best: CandidateScore = { profile: first, cost: Number.POSITIVE_INFINITY };
  for (const candidate of candidates) {
    const fit = withBestGates(evidence, candidate);
    if (fit.cost < best.cost) best = fit;
    if (best.cost === 0) break;
  }
  return withBestBindAddress(evidence, best).profile;
}
