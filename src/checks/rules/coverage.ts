import type { EvidenceKind, Gap } from '../../snapshot/types.ts';
import type { Site } from './site.ts';

const RULE_DUMPS: EvidenceKind[] = [
  'iptables-nft',
  'iptables-legacy',
  'ip6tables-nft',
  'ip6tables-legacy',
  'nftables',
  'ipvs',
];

/** Others' rules can be in any store. A dump that was cut may hide them; one that was never to be had is only told. */
export function cutDump({ context: { state }, expectation }: Site): Gap | undefined {
  const hasIpv6 = expectation.routes.some(({ port }) => port.family === 'IPv6');
  const needed = RULE_DUMPS.filter((kind) => hasIpv6 || !kind.startsWith('ip6'));
  return state.via && needed.map((kind) => state.gaps[kind]).find((gap) => gap?.reasonCode === 'truncated');
}
