import { DoctorError } from '../errors.ts';
import type { NodeState } from '../snapshot/types.ts';
import type { ClusterView } from '../snapshot/view.ts';
import { type Settings, withDefaults } from './config.ts';
import { declaredSettings } from './declared.ts';
import { parseConfigDocument } from './document.ts';
import { inferMode } from './infer/index.ts';
import { metricsOf } from './metrics.ts';
import { findProxyPod, proxyContainer } from './pod.ts';
import { DEFAULT_RELEASE, parseRelease, releaseOfImage } from './release.ts';
import { findReplacement } from './replacement.ts';
import type { ConfigSource, ProxyOverrides, ProxyProfile } from './types.ts';

export interface ProfileInput {
  cluster: ClusterView;
  /** Left out when only the API was read. */
  state?: NodeState;
  nodeName: string;
  overrides?: ProxyOverrides;
}

function statedSettings(input: ProfileInput): { settings: Settings; source: ConfigSource } | undefined {
  const { cluster, state, nodeName, overrides } = input;
  if (overrides?.configText !== undefined) {
    const settings = parseConfigDocument(overrides.configText);
    if (settings) return { settings, source: 'override' };
    throw new DoctorError('bad-input', '--proxy-config holds no KubeProxyConfiguration');
  }
  const settings = parseConfigDocument(state?.configz ?? '');
  return settings ? { settings, source: 'configz' } : declaredSettings(cluster, nodeName);
}

export function resolveProfile(input: ProfileInput): ProxyProfile {
  const { cluster, state, nodeName, overrides } = input;
  const pod = findProxyPod(cluster, nodeName);
  const stated = statedSettings(input);
  const mode = overrides?.mode ?? stated?.settings.mode ?? (state && inferMode(state.rules));
  const releases = [
    ['override', parseRelease(overrides?.version ?? '')],
    ['metrics', parseRelease((state && metricsOf(state).get('kubernetes_build_info')?.[0]?.labels.git_version) ?? '')],
    ['image', releaseOfImage((pod && proxyContainer(pod)?.image) ?? '')],
  ] as const;
  const [releaseSource, release] = releases.find(([, found]) => found) ?? ['inferred', undefined];
  return {
    mode,
    release: release ?? DEFAULT_RELEASE,
    releaseSource,
    config: withDefaults(stated?.settings ?? {}, mode),
    configSource: stated?.source ?? 'inferred',
    pod,
    replacement: mode ? undefined : findReplacement(cluster, nodeName, state?.rules)?.name,
  };
}
