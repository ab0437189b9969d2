import { groupBy } from '../base/util.ts';
import type { ProxyProfile } from '../dataplane/kube-proxy/config/types.ts';
import type { ProxySummary } from './contract/report.ts';

export type SyncTimings = Pick<ProxySummary, 'syncSeconds' | 'programmingLatencySeconds'>;

export interface NodeProxy {
  node: string;
  profile: ProxyProfile;
  timings: SyncTimings;
}

function describe({ profile }: NodeProxy): Omit<ProxySummary, 'nodes'> {
  const { mode, release, releaseSource, configSource, replacement } = profile;
  const version = releaseSource === 'inferred' ? null : release.text;
  return { mode: mode ?? null, version, configSource, ...(replacement && { replacement }) };
}

function slowest(proxies: NodeProxy[], field: keyof SyncTimings): SyncTimings {
  const values = proxies.flatMap(({ timings }) => timings[field] ?? []);
  return values.length > 0 ? { [field]: Number(Math.max(...values).toFixed(3)) } : {};
}

/** Nodes that run kube-proxy alike share an entry. */
export function summarizeProxies(proxies: NodeProxy[]): ProxySummary[] {
  return [...groupBy(proxies, (proxy) => JSON.stringify(describe(proxy))).values()].map((alike) => ({
    nodes: alike.map(({ node }) => node),
    ...describe(alike[0] as NodeProxy),
    ...slowest(alike, 'syncSeconds'),
    ...slowest(alike, 'programmingLatencySeconds'),
  }));
}
