// The iptables rules of IPVS mode. They match ipsets, and most are left out while their set is empty.
import type { IptablesRules } from '../../../../kernel/types.ts';
import type { ServicePortPlan } from '../../plan/types.ts';
import { comment, host, LOOPBACK, MARK, notFromPods, REJECT } from '../iptables/spelling.ts';
import { addMasquerading, hookNat, rulesOfTables, Table, type Tables } from '../iptables/tables.ts';
import type { NodeSettings } from '../types.ts';
import { type IpSets, type SetRole, setComment, setName } from './sets.ts';

const PROTOCOL_NUMBERS = { TCP: 6, UDP: 17, SCTP: 132 };

interface SetRules {
  match(role: SetRole, fields?: string): string;
  commented(role: SetRole, fields?: string): string;
  /** One rule if the set has members, else none. */
  whenUsed(role: SetRole, rule: string): string[];
  /** The same, for a commented match and what follows it. */
  on(role: SetRole, rest: string, first?: string): string[];
}

function setRules(sets: IpSets, { family }: NodeSettings): SetRules {
  const fieldsOf = (role: SetRole): string =>
    ['dst', 'dst', 'src'].slice(0, sets[role].type.split(',').length).join(',');
  const match: SetRules['match'] = (role, fields = fieldsOf(role)) =>
    `-m set --match-set ${setName(role, family)} ${fields} `;
  const commented: SetRules['commented'] = (role, fields) => comment(setComment(role)) + match(role, fields);
  const whenUsed: SetRules['whenUsed'] = (role, rule) => (sets[role].members.size > 0 ? [rule] : []);
  return { match, commented, whenUsed, on: (role, rest, first = '') => whenUsed(role, first + commented(role) + rest) };
}

function serviceRules({ match, commented, whenUsed, on }: SetRules, settings: NodeSettings): string[] {
  const { masqueradeAll, podTraffic, behaviour, family } = settings;
  const outsiders = podTraffic && !masqueradeAll ? notFromPods(podTraffic) : '';
  const accepts = (role: SetRole): string[] => [
    ...on(role, '-m physdev ! --physdev-is-in -m addrtype ! --src-type LOCAL -j ACCEPT'),
    ...on(role, '-m addrtype --dst-type LOCAL -j ACCEPT'),
  ];
  const clusterIp = commented('CLUSTER-IP', masqueradeAll || podTraffic ? 'dst,dst' : 'src,dst');
  return [
    ...(behaviour.accessFilter ? [`-s ${LOOPBACK[family]} -j RETURN`] : []),
    ...on('LOAD-BALANCER', '-j KUBE-LOAD-BALANCER'),
    ...whenUsed('CLUSTER-IP', outsiders + clusterIp + MARK),
    ...on('EXTERNAL-IP', MARK),
    ...accepts('EXTERNAL-IP'),
    ...accepts('EXTERNAL-IP-LOCAL'),
    '-m addrtype --dst-type LOCAL -j KUBE-NODE-PORT',
    ...whenUsed('CLUSTER-IP', `${match('CLUSTER-IP')}-j ACCEPT`),
    ...whenUsed('LOAD-BALANCER', `${match('LOAD-BALANCER')}-j ACCEPT`),
  ];
}

function nodePortRules({ on }: SetRules, { behaviour }: NodeSettings): string[] {
  const pair = (kind: 'TCP' | 'UDP' | 'SCTP-HASH', protocol: string): string[] => [
    ...on(`NODE-PORT-LOCAL-${kind}`, '-j RETURN', `-p ${protocol} `),
    ...on(`NODE-PORT-${kind}`, MARK, `-p ${protocol} `),
  ];
  const sctp = pair('SCTP-HASH', 'sctp');
  return [...pair('TCP', 'tcp'), ...pair('UDP', 'udp'), ...(behaviour.sctpMarkFirst ? sctp.reverse() : sctp)];
}

function addLoadBalancers(
  { nat, filter }: Tables,
  { on, whenUsed, commented }: SetRules,
  { behaviour }: NodeSettings,
): void {
  // kube-proxy counts the ranges that it tried to add, so a /0 alone gives this rule and an empty set.
  const byRange = whenUsed('LOAD-BALANCER-FW', `${commented('LOAD-BALANCER-SOURCE-CIDR')}-j RETURN`);
  const admitted = [...byRange, ...on('LOAD-BALANCER-SOURCE-IP', '-j RETURN')];
  const loadBalancer = nat.rulesOf('KUBE-LOAD-BALANCER');
  if (behaviour.markDrop) {
    loadBalancer.push(...on('LOAD-BALANCER-FW', '-j KUBE-FIREWALL'));
    nat.rulesOf('KUBE-FIREWALL').push(...admitted, '-j KUBE-MARK-DROP');
  } else {
    filter.hook('KUBE-PROXY-FIREWALL', ['INPUT', 'FORWARD'], comment('kube-proxy firewall rules'));
    filter.rulesOf('KUBE-PROXY-FIREWALL').push(...on('LOAD-BALANCER-FW', '-j KUBE-SOURCE-RANGES-FIREWALL'));
    filter.rulesOf('KUBE-SOURCE-RANGES-FIREWALL').push(...admitted, '-j DROP');
  }
  loadBalancer.push(...on('LOAD-BALANCER-LOCAL', '-j RETURN'), MARK);
}

function addAccessFilters(filter: Table, plans: ServicePortPlan[], { match }: SetRules, settings: NodeSettings): void {
  const { behaviour, family } = settings;
  if (!behaviour.accessFilter) return;
  const note = comment('kubernetes ipvs access filter');
  filter.hook('KUBE-IPVS-FILTER', ['INPUT'], note);
  const known: SetRole[] = ['LOAD-BALANCER', 'CLUSTER-IP', 'EXTERNAL-IP'];
  if (behaviour.filterAdmitsLocalExternalIps) known.push('EXTERNAL-IP-LOCAL');
  if (behaviour.filterAdmitsHealthChecks) known.push('HEALTH-CHECK-NODE-PORT');
  filter
    .rulesOf('KUBE-IPVS-FILTER')
    .push(
      ...known.map((role) => `${match(role)}-j RETURN`),
      `-m conntrack --ctstate NEW ${match('IPVS-IPS')}${REJECT[family]}`,
    );
  if (!behaviour.outputFilter) return;
  filter.hook('KUBE-IPVS-OUT-FILTER', ['OUTPUT'], note);
  for (const { port, loadBalancerIps, sourceRanges, admitsNode } of plans) {
    for (const ip of sourceRanges && !admitsNode ? loadBalancerIps : []) {
      const server = `--vproto ${PROTOCOL_NUMBERS[port.protocol]} --vaddr ${ip} --vport ${port.port}`;
      filter.rulesOf('KUBE-IPVS-OUT-FILTER').push(`-s ${host(ip)} -m ipvs ${server} -j DROP`);
    }
  }
}

export function ipvsRules(plans: ServicePortPlan[], sets: IpSets, settings: NodeSettings): IptablesRules {
  const tables: Tables = { filter: new Table(), nat: new Table() };
  const { filter, nat } = tables;
  const rules = setRules(sets, settings);
  hookNat(nat);
  filter.hook('KUBE-FORWARD', ['FORWARD'], comment('kubernetes forwarding rules'));
  filter.hook('KUBE-NODE-PORT', ['INPUT'], comment('kubernetes health check rules'));
  filter.rulesOf('KUBE-NODE-PORT').push(`${rules.commented('HEALTH-CHECK-NODE-PORT')}-j ACCEPT`);
  nat.rulesOf('KUBE-SERVICES').push(...serviceRules(rules, settings));
  nat.rulesOf('KUBE-NODE-PORT').push(...nodePortRules(rules, settings));
  nat.rulesOf('KUBE-POSTROUTING').push(...rules.on('LOOP-BACK', '-j MASQUERADE'));
  addMasquerading(tables, settings);
  addLoadBalancers(tables, rules, settings);
  addAccessFilters(filter, plans, rules, settings);
  return rulesOfTables(settings.family, { filter, nat });
}
