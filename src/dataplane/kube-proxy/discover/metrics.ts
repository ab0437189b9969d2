import { pushTo } from '../../../base/util.ts';
import type { NodeState } from '../../../model/evidence.ts';
import { parseRelease } from '../config/release.ts';
import type { Release } from '../config/types.ts';

export interface Sample {
  labels: Record<string, string>;
  value: number;
  line: string;
}

/** By metric name. */
export type Metrics = Map<string, Sample[]>;

export const SYNC = 'kubeproxy_sync_proxy_rules';

/** Histogram buckets are most of the text, and are not used. */
const WANTED =
  /^(kubeproxy_\w+(?<!_bucket)|kubernetes_build_info|process_start_time_seconds|rest_client_requests_total)(?:\{(.*)\})? +(\S+).*/gm;

function parseMetrics(text: string): Metrics {
  const metrics: Metrics = new Map();
  for (const [line, name = '', labelText = '', number] of text.matchAll(WANTED)) {
    if (!Number.isFinite(Number(number))) continue;
    const pairs = [...labelText.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(([, key, value]) => [key, value]);
    pushTo(metrics, name, { labels: Object.fromEntries(pairs), value: Number(number), line: line.trim() });
  }
  return metrics;
}

export const metricsOf = (state: Pick<NodeState, 'metrics'>): Metrics => parseMetrics(state.metrics ?? '');

export function total(metrics: Metrics, name: string): number {
  return (metrics.get(name) ?? []).reduce((sum, sample) => sum + sample.value, 0);
}

/** The sample for one IP family, or the only one in releases that do not tell families apart. */
export function sampleFor(metrics: Metrics, name: string, family: string | undefined): Sample | undefined {
  return metrics.get(name)?.find(({ labels }) => labels.ip_family === undefined || labels.ip_family === family);
}

/** A histogram's mean, for the slower family. */
export function meanOf(metrics: Metrics, histogram: string): number | undefined {
  const means = (metrics.get(`${histogram}_count`) ?? [])
    .filter((count) => count.value > 0)
    .map((count) => (sampleFor(metrics, `${histogram}_sum`, count.labels.ip_family)?.value ?? 0) / count.value);
  return means.length > 0 ? Math.max(...means) : undefined;
}

export function releaseInMetrics(metrics: Metrics): Release | undefined {
  return parseRelease(metrics.get('kubernetes_build_info')?.[0]?.labels.git_version ?? '');
}
