import type { Location } from './types.ts';

/** `iptables-nft nat KUBE-SERVICES`, `nftables ip kube-proxy services`, `ipvs -t 10.96.0.1:443`. */
export function describeLocation({ store, family, table, name }: Location): string {
  const tool = family === 'IPv6' ? store.replace('iptables', 'ip6tables') : store;
  return [tool, table, name].filter(Boolean).join(' ');
}
