import type { ProxyProfile } from '../proxy/types.ts';
import type { ProxySummary } from '../report/types.ts';
import { groupBy } from '../util.ts';

export type ProxyTimings = Pick<ProxySummary, 'syncSeconds' | 'programmingLatencySeconds'>;

export interface NodeProxy {
  node: string;
  profile: ProxyProfile;
  timings: ProxyTimings;
}

function describe({ profile }: NodeProxy): Omit<ProxySummary, 'nodes'> {
  const { mode, release, releaseSource, configSource, replacement } = profile;
  const version = releaseSource === 'inferred' ? null : release.text;
  return { mode: mode ?? null, version, configSource, ...(replacement && { replacement }) };
}

function slowest(proxies: NodeProxy[], field: keyof ProxyTimings): ProxyTimings {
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
