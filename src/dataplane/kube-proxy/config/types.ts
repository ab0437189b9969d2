import type { ConfigMap, Pod } from '../../../model/objects.ts';
import type { Carrier } from '../../carriers/types.ts';

export const PROXY_MODES = ['iptables', 'ipvs', 'nftables'] as const;
export type ProxyMode = (typeof PROXY_MODES)[number];

export interface Release {
  /** 34 for 1.34.3. */
  minor: number;
  patch: number;
  /** As found, without a leading `v`: `1.34.3`, `1.31.2-eksbuild.3`. */
  text: string;
}

/** The settings that shape rules or timing, with kube-proxy's defaults applied. */
export interface ProxyConfig {
  /** The node name that kube-proxy was given. Expected rules use the Node's real name. */
  hostnameOverride?: string;
  bindAddress?: string;
  clusterCidrs: string[];
  detectLocalMode: 'ClusterCIDR' | 'NodeCIDR' | 'BridgeInterface' | 'InterfaceNamePrefix';
  bridgeInterface?: string;
  interfaceNamePrefix?: string;
  masqueradeAll: boolean;
  masqueradeBit: number;
  localhostNodePorts: boolean;
  /** CIDRs, or keywords such as `primary`. Empty means the mode's default. */
  nodePortAddresses: string[];
  /** Only those that were set. */
  featureGates: Record<string, boolean>;
  ipvsScheduler: string;
  ipvsExcludeCidrs: string[];
  strictArp: boolean;
  syncPeriodMs: number;
  minSyncPeriodMs: number;
  metricsBindAddress: string;
  healthzBindAddress: string;
}

export type ConfigSource = 'override' | 'configz' | 'configmap' | 'flags' | 'inferred';

/** What is known of one node's kube-proxy. */
export interface ProxyProfile {
  /** Undefined when nothing shows that a kube-proxy runs or ran here. */
  mode: ProxyMode | undefined;
  /** When `releaseSource` is `inferred`, the release whose rules fit best. */
  release: Release;
  releaseSource: 'override' | 'metrics' | 'image' | 'log' | 'inferred';
  config: ProxyConfig;
  configSource: ConfigSource;
  pod?: Pod;
  /** The one that the pod's `--config` comes from. */
  configMap?: ConfigMap;
  /** The node was read, and holds rules of kube-proxy in some mode. */
  hasRules?: boolean;
  /** What serves Services here in kube-proxy's place, such as `Cilium`. */
  replacement?: string;
  /** What else balances Service traffic here, in kube-proxy's place or beside it. Ask `carriageOf` about a packet. */
  carrier?: Carrier;
}

/** `--proxy-mode`, `--proxy-version`, and the text of `--proxy-config`. */
export interface ProxyOverrides {
  mode?: ProxyMode;
  version?: string;
  configText?: string;
}
