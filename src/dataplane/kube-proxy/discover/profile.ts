import { DoctorError } from '../../../base/errors.ts';
import type { NodeState } from '../../../model/evidence.ts';
import type { Pod } from '../../../model/objects.ts';
import type { ClusterView } from '../../../model/view.ts';
import { agentOnNode } from '../../carriers/node.ts';
import { type Settings, withDefaults } from '../config/config.ts';
import { badValueIn, parseConfigDocument, syntaxErrorIn } from '../config/document.ts';
import { parseRelease, releaseOfImage } from '../config/release.ts';
import type { ConfigSource, ProxyMode, ProxyOverrides, ProxyProfile, Release } from '../config/types.ts';
import { inferProfile } from '../infer/index.ts';
import { modeInMetrics, modesInRules } from '../infer/mode.ts';
import { EVERYTHING } from '../infer/node-ports.ts';
import { hasAlphaLayout, tooOldByLayout } from '../infer/release.ts';
import { behaviourOf, DEFAULT_RELEASE } from '../plan/behaviour.ts';
import { type Declared, declaredSettings, editedSinceStart, hostnameFlag } from './declared.ts';
import { logOf, modeInLog, releaseInLog } from './log.ts';
import { metricsOf, releaseInMetrics } from './metrics.ts';
import { findProxyPod, hasProxyPods, proxyContainer } from './pod.ts';
import { hangs, rulesWereSeen, servesMetrics } from './signs.ts';

export interface ProfileInput {
  cluster: ClusterView;
  /** Left out when only the API was read. */
  state?: NodeState;
  nodeName: string;
  overrides?: ProxyOverrides;
}

interface Stated {
  source: ConfigSource;
  settings: Settings;
}

function overrideSettings(text: string): Stated {
  const settings = parseConfigDocument(text);
  const bad = settings && badValueIn(text);
  if (bad) throw new DoctorError('bad-input', `In the file given to --proxy-config, ${bad}.`);
  if (settings) return { settings, source: 'override' };
  const problem = syntaxErrorIn(text);
  if (problem)
    throw new DoctorError(
      'bad-input',
      `The file given to --proxy-config is not valid YAML: ${problem}.`,
      'Correct that line.',
    );
  throw new DoctorError(
    'bad-input',
    'The file given to --proxy-config holds no kube-proxy configuration.',
    "Give a KubeProxyConfiguration in YAML or JSON, kube-proxy's ConfigMap, or the output of /configz.",
  );
}

/** Whether the rules on the node were written under other settings than the API shows now. */
function isOutdated({ settings, configMap }: Declared, pod: Pod | undefined, modes: ProxyMode[]): boolean {
  if (modes.length === 0) return false;
  return !modes.some((mode) => mode === settings.mode) || Boolean(configMap && pod && editedSinceStart(configMap, pod));
}

function statedSettings(input: ProfileInput, pod: Pod | undefined, modes: ProxyMode[]): Stated {
  const { cluster, state, nodeName, overrides } = input;
  if (overrides?.configText !== undefined) return overrideSettings(overrides.configText);
  const running = parseConfigDocument(state?.configz ?? '');
  if (running) return { settings: running, source: 'configz' };
  const declared = declaredSettings(cluster, nodeName);
  if (declared && !isOutdated(declared, pod, modes)) return declared;
  const { syncPeriodMs, minSyncPeriodMs } = declared?.settings ?? {};
  return {
    settings: { syncPeriodMs, minSyncPeriodMs, hostnameOverride: pod && hostnameFlag(pod) },
    source: 'inferred',
  };
}

function statedRelease(input: ProfileInput, pod: Pod | undefined): Pick<ProxyProfile, 'release' | 'releaseSource'> {
  const { cluster, state, nodeName, overrides } = input;
  if (overrides?.version !== undefined) {
    const release = parseRelease(overrides.version);
    if (release) return { release, releaseSource: 'override' };
    throw new DoctorError(
      'usage',
      `--proxy-version ${overrides.version} is not a release.`,
      'Write it as 1.34 or 1.34.3.',
    );
  }
  const fromMetrics = state && releaseInMetrics(metricsOf(state));
  if (fromMetrics) return { release: fromMetrics, releaseSource: 'metrics' };
  const fromImage = releaseOfImage((pod && proxyContainer(pod)?.image) ?? '');
  if (fromImage) return { release: fromImage, releaseSource: 'image' };
  const fromLog = state && releaseInLog(logOf(state));
  if (fromLog) return { release: fromLog, releaseSource: 'log' };
  const tooOld = state && tooOldByLayout(state.rules);
  if (tooOld) return { release: tooOld, releaseSource: 'inferred' };
  const otherVersions = [cluster.nodes.get(nodeName)?.status?.nodeInfo?.kubeletVersion, cluster.serverVersion];
  const likeliest = otherVersions.map((text) => parseRelease(text ?? '')).find(Boolean);
  return { release: likeliest ?? DEFAULT_RELEASE, releaseSource: 'inferred' };
}

/** The alpha of nftables mode serves node ports on every address unless told otherwise. */
function withAlphaDefaults(settings: Settings, release: Release, state: NodeState | undefined): Settings {
  const isAlpha = (state && hasAlphaLayout(state.rules)) ?? behaviourOf(release).alphaLayout;
  if (!isAlpha || settings.nodePortAddresses?.length) return settings;
  return { ...settings, nodePortAddresses: Object.values(EVERYTHING) };
}

function carrierOf(input: ProfileInput, profile: ProxyProfile): Pick<ProxyProfile, 'carrier' | 'replacement'> {
  const { cluster, state, nodeName, overrides } = input;
  const agent = agentOnNode(cluster, nodeName, state && rulesWereSeen(state) ? state.rules : undefined);
  if (!agent) return {};
  const { instead, beside, hasTakenOver } = agent;
  const runs = profile.pod !== undefined || (state !== undefined && (servesMetrics(state) || hangs(state)));
  // Calico's eBPF mode deletes the rules of a kube-proxy that was left running.
  const replaces = hasTakenOver
    ? !runs || instead.name === 'Calico eBPF'
    : hasTakenOver === undefined && !runs && !profile.mode && !hasProxyPods(cluster);
  if (replaces && !overrides?.mode) return { carrier: instead, replacement: instead.name };
  return { carrier: hasTakenOver ? instead : beside };
}

export function resolveProfile(input: ProfileInput): ProxyProfile {
  const { cluster, state, nodeName, overrides } = input;
  const pod = findProxyPod(cluster, nodeName);
  const inRules = state ? modesInRules(state.rules) : [];
  const { settings, source } = statedSettings(input, pod, inRules);
  const statedMode =
    overrides?.mode ?? settings.mode ?? (state && (modeInMetrics(metricsOf(state)) ?? modeInLog(logOf(state))));
  const mode = statedMode ?? inRules[0] ?? (pod ? 'iptables' : undefined);
  const { release, releaseSource } = statedRelease(input, pod);
  const stated: ProxyProfile = {
    mode,
    release,
    releaseSource,
    config: withDefaults(mode === 'nftables' ? withAlphaDefaults(settings, release, state) : settings, mode),
    configSource: source,
    pod,
    configMap: declaredSettings(cluster, nodeName)?.configMap,
    hasRules: inRules.length > 0,
  };
  const profile = { ...stated, ...carrierOf(input, stated) };
  if (!state || !profile.hasRules || profile.replacement) return profile;
  return inferProfile({ cluster, state }, profile, statedMode ? [statedMode] : inRules, settings);
}
