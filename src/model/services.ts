import { canonicalIp } from '../base/net/address.ts';
import type { Service } from './objects.ts';

/** Its cluster IPs, external IPs and load balancer addresses. */
export function serviceAddressesOf({ spec, status }: Service): string[] {
  const balancers = (status?.loadBalancer?.ingress ?? []).map((ingress) => ingress.ip);
  const texts = [spec.clusterIP, ...(spec.clusterIPs ?? []), ...(spec.externalIPs ?? []), ...balancers];
  return texts.flatMap((text) => canonicalIp(text ?? '') ?? []);
}
