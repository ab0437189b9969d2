import { canonicalIp } from '../base/net/address.ts';
import { type Lines, wordsOf } from './parsed.ts';

export interface ResolverConfig {
  nameservers: string[];
  /** In lower case, without a final dot. */
  searches: string[];
}

/** Of several `search` or `domain` lines the last counts, as in the C library. */
export function parseResolvConf(lines: Lines): ResolverConfig {
  const config: ResolverConfig = { nameservers: [], searches: [] };
  for (const line of lines) {
    const [keyword, ...values] = wordsOf(line.replace(/[#;].*/, ''));
    const ip = keyword === 'nameserver' && canonicalIp((values[0] ?? '').replace(/%.*/, ''));
    if (ip) config.nameservers.push(ip);
    if (keyword === 'search' || keyword === 'domain') {
      config.searches = values.map((domain) => domain.toLowerCase().replace(/\.$/, '')).filter(Boolean);
    }
  }
  return config;
}

export function printResolvConf({ nameservers, searches }: ResolverConfig): string[] {
  return [
    ...nameservers.map((ip) => `nameserver ${ip}`),
    ...(searches.length > 0 ? [`search ${searches.join(' ')}`] : []),
  ];
}

/** The kubelet puts `NAMESPACE.svc.DOMAIN svc.DOMAIN DOMAIN` first, and the node's own domains after them. */
export function clusterDomainOf({ searches: [, services, domain] }: ResolverConfig): string | undefined {
  return services === `svc.${domain}` ? domain : undefined;
}
