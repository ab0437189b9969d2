// Where the alpha of 1.29 has another layout: its filters, and source ranges in two sets that all ports share.

import { withoutHostPrefix } from '../../../../base/net/address.ts';
import type { NftChain, NftSet } from '../../../../kernel/types.ts';
import type { ServicePortPlan } from '../../plan/types.ts';
import type { NodeSettings } from '../types.ts';
import { PORT_KEY, type Spelling } from './spelling.ts';

const JUST_BEFORE_DNAT = -101;

function filterChain(hook: string): [string, NftChain] {
  const forwarded = hook === 'forward' ? ['jump forward'] : [];
  const rules = ['ct state new jump endpoints-check', ...forwarded, 'ct state new jump firewall-check'];
  return [`filter-${hook}`, { hook: { type: 'filter', hook, priority: JUST_BEFORE_DNAT, policy: 'accept' }, rules }];
}

/** `toNodePort` matches the addresses on which node ports answer. */
export function alphaFilters(
  { dropsInvalid }: NodeSettings,
  { ip }: Spelling,
  toNodePort: string,
): [string, NftChain][] {
  const frontend = `${ip} daddr . ${PORT_KEY}`;
  const refusals = [`${frontend} vmap @no-endpoint-services`, `${toNodePort} ${PORT_KEY} vmap @no-endpoint-nodeports`];
  return [
    ...['input', 'forward', 'output'].map(filterChain),
    ['endpoints-check', { rules: refusals }],
    ['forward', { rules: dropsInvalid ? ['ct state invalid drop'] : [] }],
    ['firewall-check', { rules: [`${frontend} @firewall jump firewall-allow-check`] }],
    ['firewall-allow-check', { rules: [`${frontend} . ${ip} saddr @firewall-allow return`, 'drop'] }],
  ];
}

export function alphaSets({ addressType }: Spelling): [string, NftSet][] {
  const frontend = `${addressType} . inet_proto . inet_service`;
  return [
    ['firewall', { keyType: frontend, flags: [], elements: new Map() }],
    ['firewall-allow', { keyType: `${frontend} . ${addressType}`, flags: ['interval'], elements: new Map() }],
  ];
}

/** The set, key and comment of each element that guards the port's load balancer addresses. */
export function alphaFirewall({
  port,
  loadBalancerIps,
  sourceRanges,
  admitsNode,
}: ServicePortPlan): [string, string, string?][] {
  if (!sourceRanges) return [];
  return loadBalancerIps.flatMap((ip) => {
    const key = `${ip} . ${port.protocol.toLowerCase()} . ${port.port}`;
    const elements: [string, string, string?][] = [['firewall', key, port.label]];
    for (const range of sourceRanges)
      elements.push(['firewall-allow', `${key} . ${withoutHostPrefix(range)}`, port.label]);
    if (admitsNode) elements.push(['firewall-allow', `${key} . ${ip}`]);
    return elements;
  });
}
