// The chains and sets that exist even when there are no Services.

import { isLoopback } from '../../../../base/net/address.ts';
import { formatAddressSet } from '../../../../kernel/nftables/intervals.ts';
import type { NftChain, NftSet } from '../../../../kernel/types.ts';
import type { NodeSettings } from '../types.ts';
import { alphaFilters, alphaSets } from './alpha.ts';
import { PORT_KEY, type Spelling } from './spelling.ts';

/** A name that starts with the chain's type, then its hook, its priority and where it jumps. */
type BaseChainSpec = [name: string, hook: string, priority: number, targets: string[]];

const NAT: BaseChainSpec[] = [
  ['nat-prerouting', 'prerouting', -100, ['services']],
  ['nat-output', 'output', -100, ['services']],
  ['nat-postrouting', 'postrouting', 100, ['masquerading']],
];

const FILTERS_BEFORE_DNAT: BaseChainSpec[] = [
  ['filter-prerouting', 'prerouting', -110, ['firewall-check']],
  ['filter-input', 'input', -110, ['nodeport-endpoints-check', 'service-endpoints-check']],
  ['filter-forward', 'forward', -110, ['service-endpoints-check', 'cluster-ips-check']],
  ['filter-output', 'output', -110, ['service-endpoints-check', 'firewall-check']],
  ['filter-output-post-dnat', 'output', -90, ['cluster-ips-check']],
];

const FILTERS_AFTER_DNAT: BaseChainSpec[] = [
  ['filter-prerouting-pre-dnat', 'prerouting', -110, ['firewall-check']],
  ['filter-output-pre-dnat', 'output', -110, ['firewall-check']],
  ['filter-input', 'input', 0, ['nodeport-endpoints-check', 'service-endpoints-check']],
  ['filter-forward', 'forward', 0, ['service-endpoints-check', 'cluster-ips-check']],
  ['filter-output', 'output', 0, ['service-endpoints-check', 'cluster-ips-check']],
];

function baseChain([name, hook, priority, targets]: BaseChainSpec): [string, NftChain] {
  const type = name.startsWith('nat') ? 'nat' : 'filter';
  const rules = targets.map((target) => `${type === 'filter' ? 'ct state new ' : ''}jump ${target}`);
  return [name, { hook: { type, hook, priority, policy: 'accept' }, rules }];
}

function masquerading({ behaviour }: NodeSettings, { ip, bit }: Spelling): string[] {
  const unmark = `meta mark set meta mark ^ ${bit}`;
  const masquerade = 'masquerade fully-random';
  // nft prints a test of the highest bit as a prefix.
  const [clear, set] =
    bit === '0x80000000' ? ['0x00000000/1', '!= 0x00000000/1'] : [`& ${bit} == 0x00000000`, `& ${bit} != 0x00000000`];
  if (!behaviour.inlineEndpoints) return [`meta mark ${clear} return`, unmark, masquerade];
  return [
    `meta mark ${set} ${unmark} ${masquerade}`,
    `ct status dnat ${ip} saddr . ${ip} daddr . ${PORT_KEY} @hairpin-connections ${masquerade}`,
  ];
}

function clusterIpMark({ behaviour, masqueradeAll }: NodeSettings, { ip, mark, notFromPods }: Spelling): string[] {
  if (!behaviour.inlineEndpoints) return [];
  if (masqueradeAll) return [`${ip} daddr @cluster-ips ${mark} comment "masquerade all clusterIP traffic"`];
  const note = 'comment "masquerade clusterIP traffic from outside cluster"';
  return notFromPods ? [`${ip} daddr @cluster-ips ${notFromPods} ${mark} ${note}`] : [];
}

function clusterIpChecks({ serviceCidrs }: NodeSettings, { ip }: Spelling): string[] {
  const rules = [`${ip} daddr @cluster-ips reject comment "Reject traffic to invalid ports of ClusterIPs"`];
  if (serviceCidrs.length > 0) {
    rules.push(`${ip} daddr ${formatAddressSet(serviceCidrs)} drop comment "Drop traffic to unallocated ClusterIPs"`);
  }
  return rules;
}

const lookUp = ({ ip }: Spelling, map: string): string => `${ip} daddr . ${PORT_KEY} vmap @${map}`;

function filters(settings: NodeSettings, spelling: Spelling, toNode: string): [string, NftChain][] {
  return [
    ...(settings.behaviour.filtersAfterDnat ? FILTERS_AFTER_DNAT : FILTERS_BEFORE_DNAT).map(baseChain),
    ['nodeport-endpoints-check', { rules: [`${toNode} ${PORT_KEY} vmap @no-endpoint-nodeports`] }],
    ['service-endpoints-check', { rules: [lookUp(spelling, 'no-endpoint-services')] }],
    ['firewall-check', { rules: [lookUp(spelling, 'firewall-ips')] }],
    ['cluster-ips-check', { rules: clusterIpChecks(settings, spelling) }],
  ];
}

export function fixedChains(settings: NodeSettings, spelling: Spelling): Map<string, NftChain> {
  const { ip } = spelling;
  const everywhere = settings.nodePortIps === 'all';
  const toNode = everywhere ? `${ip} daddr != ${ip === 'ip' ? '127.0.0.0/8' : '::1'}` : `${ip} daddr @nodeport-ips`;
  const toNodePort = `${everywhere ? 'fib daddr type local ' : ''}${toNode}`;
  const dispatch = [lookUp(spelling, 'service-ips'), `${toNodePort} ${PORT_KEY} vmap @service-nodeports`];
  const chains = new Map<string, NftChain>([
    ...(settings.behaviour.alphaLayout
      ? alphaFilters(settings, spelling, toNodePort)
      : filters(settings, spelling, toNode)),
    ...NAT.map(baseChain),
    ['services', { rules: [...clusterIpMark(settings, spelling), ...dispatch] }],
    ['masquerading', { rules: masquerading(settings, spelling) }],
    ['reject-chain', { comment: 'helper for @no-endpoint-services / @no-endpoint-nodeports', rules: ['reject'] }],
  ]);
  if (!settings.behaviour.inlineEndpoints) chains.set('mark-for-masquerade', { rules: [spelling.setMark] });
  return chains;
}

export function fixedSets({ nodePortIps, behaviour }: NodeSettings, spelling: Spelling): Map<string, NftSet> {
  const { addressType } = spelling;
  const port = 'inet_proto . inet_service';
  const frontend = `${addressType} . ${port}`;
  const set = (keyType: string, comment: string, members: string[] = []): NftSet => {
    return { keyType, comment, flags: [], elements: new Map(members.map((member) => [member, ''])) };
  };
  const map = (keyType: string, comment: string): NftSet => ({ ...set(keyType, comment), valueType: 'verdict' });
  const guards: [string, NftSet][] = [
    ['cluster-ips', set(addressType, 'Active ClusterIPs')],
    ['firewall-ips', map(frontend, 'destinations that are subject to LoadBalancerSourceRanges')],
  ];
  const sets = new Map([
    ...(behaviour.alphaLayout ? alphaSets(spelling) : guards),
    ['no-endpoint-services', map(frontend, 'vmap to drop or reject packets to services with no endpoints')],
    ['no-endpoint-nodeports', map(port, 'vmap to drop or reject packets to service nodeports with no endpoints')],
    ['service-ips', map(frontend, 'ClusterIP, ExternalIP and LoadBalancer IP traffic')],
    ['service-nodeports', map(port, 'NodePort traffic')],
  ]);
  if (nodePortIps !== 'all') {
    const members = nodePortIps.filter((ip) => !isLoopback(ip));
    sets.set('nodeport-ips', set(addressType, 'IPs that accept NodePort traffic', members));
  }
  if (behaviour.inlineEndpoints) {
    sets.set('hairpin-connections', set(`${addressType} . ${frontend}`, 'service hairpin connections'));
  }
  return sets;
}
