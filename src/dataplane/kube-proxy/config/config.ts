import { PROXY_MODES, type ProxyConfig, type ProxyMode } from './types.ts';

export const METRICS_PORT = 10249;
export const HEALTHZ_PORT = 10256;

/** What one source says. Whatever it leaves out has kube-proxy's default. */
export interface Settings extends Partial<ProxyConfig> {
  mode?: ProxyMode;
}

export function defaultConfig(mode: ProxyMode | undefined): ProxyConfig {
  return {
    clusterCidrs: [],
    detectLocalMode: 'ClusterCIDR',
    masqueradeAll: false,
    masqueradeBit: 14,
    localhostNodePorts: true,
    nodePortAddresses: [],
    featureGates: {},
    ipvsScheduler: 'rr',
    ipvsExcludeCidrs: [],
    strictArp: false,
    syncPeriodMs: 30_000,
    minSyncPeriodMs: mode === 'ipvs' ? 0 : 1000,
    metricsBindAddress: `127.0.0.1:${METRICS_PORT}`,
    healthzBindAddress: `0.0.0.0:${HEALTHZ_PORT}`,
  };
}

export function withoutUndefined<Fields extends object>(fields: Fields): Partial<Fields> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Partial<Fields>;
}

export function withDefaults({ mode: _, ...settings }: Settings, mode: ProxyMode | undefined): ProxyConfig {
  return { ...defaultConfig(mode), ...withoutUndefined(settings) };
}

/** An empty mode means iptables. */
export function parseMode(text: string | undefined): ProxyMode | undefined {
  return text ? PROXY_MODES.find((mode) => mode === text.toLowerCase()) : 'iptables';
}

const DETECT_LOCAL_MODES = ['ClusterCIDR', 'NodeCIDR', 'BridgeInterface', 'InterfaceNamePrefix'] as const;

export function parseDetectLocalMode(text: string | undefined): ProxyConfig['detectLocalMode'] | undefined {
  return DETECT_LOCAL_MODES.find((mode) => mode === text);
}

export function splitList(text: string): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}
