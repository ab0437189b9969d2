// The domains in which CoreDNS serves the names of Services. Nothing else of its Corefile is kept.
import type { DnsZones } from '../../../model/evidence.ts';
import type { ConfigMap } from '../../../model/objects.ts';
import type { ApiClient } from './client.ts';
import { listAll } from './feed.ts';
import { pathOf, SYSTEM_NAMESPACE } from './scope.ts';

/** Undefined when the `kubernetes` plugin does not name its zones itself. */
export function dnsZonesOf(corefile: string): DnsZones | undefined {
  const lines = corefile.split('\n').map((line) => line.replace(/#.*/, '').trim().toLowerCase().split(/\s+/));
  const domains = lines
    .flatMap(([plugin, ...zones]) => (plugin === 'kubernetes' ? zones : []))
    .map((zone) => zone.replace(/\.$/, ''))
    .filter((zone) => /^[a-z0-9][a-z0-9.-]*$/.test(zone) && !zone.endsWith('.arpa'));
  return domains.length > 0 ? { domains, rewrites: lines.some(([plugin]) => plugin === 'rewrite') } : undefined;
}

/** Without them, the kubelet's `clusterDomain` is taken to be right. */
export async function readDnsZones(api: ApiClient, signal: AbortSignal): Promise<DnsZones | undefined> {
  const listing = { path: pathOf('ConfigMap', SYSTEM_NAMESPACE), fieldSelector: 'metadata.name=coredns' };
  const keep = (raw: unknown): DnsZones | undefined => dnsZonesOf((raw as ConfigMap).data?.Corefile ?? '');
  return (await listAll(api, listing, keep, signal).catch(() => undefined))?.items[0];
}
