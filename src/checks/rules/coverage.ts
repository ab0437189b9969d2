// Others' rules can be in any store, not only in the one that kube-proxy's mode needs.
import type { Family } from '../../net/address.ts';
import type { EvidenceKind, Gap } from '../../snapshot/types.ts';
import { unique } from '../../util.ts';
import type { Observation } from '../types.ts';
import type { Site } from './site.ts';

const STORES: Record<Family, EvidenceKind[]> = {
  IPv4: ['iptables-nft', 'iptables-legacy', 'nftables'],
  IPv6: ['ip6tables-nft', 'ip6tables-legacy', 'nftables'],
};

export function unreadStores({ context: { state } }: Site, family: Family): EvidenceKind[] {
  return STORES[family].filter((kind) => state.gaps[kind]);
}

function unreadInUse(site: Site): [EvidenceKind, Gap][] {
  const families = unique(site.expectation.routes.map(({ port }) => port.family));
  const kinds = unique(families.flatMap((family) => unreadStores(site, family)));
  return kinds.map((kind) => [kind, site.context.state.gaps[kind] as Gap]);
}

/** A live dump that was cut held rules, and may hide the ones that matter. */
export function cutDump(site: Site): Gap | undefined {
  return site.context.state.via && unreadInUse(site).find(([, gap]) => gap.reasonCode === 'truncated')?.[1];
}

/** What else a live reading lacks. Of hand-saved files, only a store that is known to hold rules is worth telling. */
export function unreadNote(site: Site): Observation[] {
  const { via } = site.context.state;
  const unread = unreadInUse(site).filter(([, { reasonCode }]) => via || reasonCode !== 'not-collected');
  if (unread.length === 0 || site.expectation.gap) return [];
  return [
    {
      code: 'rules-store-unread',
      severity: 'info',
      cause: 'rules-store-unread',
      services: [],
      summary: `kube-proxy's rules were checked, but not what others may have in ${unread.map(([kind]) => kind).join(', ')}`,
      evidence: unique(unread.map(([, { reason }]) => reason)),
      next: [],
      settled: true,
    },
  ];
}
