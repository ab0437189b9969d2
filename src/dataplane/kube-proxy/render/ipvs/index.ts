import { isLoopback, withoutHostPrefix } from '../../../../base/net/address.ts';
import { IPVS_DEVICE } from '../../../../kernel/ipvs/device.ts';
import { rulesetOf } from '../../../../kernel/ruleset.ts';
import type { VirtualServer } from '../../../../kernel/types.ts';
import { policyBackends } from '../../plan/plan.ts';
import type { ServicePortPlan } from '../../plan/types.ts';
import type { NodeSettings, Renderer } from '../types.ts';
import { ipvsRules } from './rules.ts';
import { emptySets, type IpSets, SET_ROLES, setName } from './sets.ts';

function serversOf(plan: ServicePortPlan, nodeIps: string[], { behaviour, scheduler }: NodeSettings): VirtualServer[] {
  const schedulerFlags = scheduler === 'mh' && behaviour.hashesSourcePort ? ['mh-port'] : [];
  const { protocol, affinitySeconds: persistenceSeconds } = plan.port;
  return plan.frontends.flatMap((frontend) => {
    const wanted = policyBackends(plan, frontend.kind === 'cluster-ip' ? 'internal' : 'external');
    const backends = wanted.length === 0 && behaviour.localFallsBackToCluster ? (plan.clusterBackends ?? []) : wanted;
    const realServers = backends.map(({ ip, port }) => ({ ip, port, weight: 1, forwarding: 'masq' as const }));
    return (frontend.ip ? [frontend.ip] : nodeIps).map((ip) => {
      return { ip, port: frontend.port, protocol, scheduler, schedulerFlags, persistenceSeconds, realServers };
    });
  });
}

function addLoadBalancer(sets: IpSets, plan: ServicePortPlan, ip: string, member: string): void {
  sets['LOAD-BALANCER'].members.add(member);
  if (plan.externalLocal) sets['LOAD-BALANCER-LOCAL'].members.add(member);
  if (!plan.sourceRanges) return;
  sets['LOAD-BALANCER-FW'].members.add(member);
  // An ipset cannot hold a /0.
  for (const range of plan.sourceRanges.filter((cidr) => !cidr.endsWith('/0'))) {
    sets['LOAD-BALANCER-SOURCE-CIDR'].members.add(`${member},${withoutHostPrefix(range)}`);
  }
  if (plan.admitsNode) sets['LOAD-BALANCER-SOURCE-IP'].members.add(`${member},${ip}`);
}

function addMembers(sets: IpSets, plan: ServicePortPlan, nodeIps: string[], nodeName: string): void {
  const { port, externalLocal } = plan;
  const member = (ip: string, number = port.port): string => `${ip},${port.protocol.toLowerCase()}:${number}`;
  for (const { ip, port: number, nodeName: home } of plan.endpoints) {
    if (home === nodeName) sets['LOOP-BACK'].members.add(`${member(ip, number)},${ip}`);
  }
  sets['CLUSTER-IP'].members.add(member(port.clusterIp));
  for (const ip of port.externalIps) sets[externalLocal ? 'EXTERNAL-IP-LOCAL' : 'EXTERNAL-IP'].members.add(member(ip));
  for (const ip of plan.loadBalancerIps) addLoadBalancer(sets, plan, ip, member(ip));
  if (port.nodePort) {
    // With no address for its node port, kube-proxy skips the port's health check as well.
    if (nodeIps.length === 0) return;
    const kind = port.protocol === 'SCTP' ? 'SCTP-HASH' : port.protocol;
    for (const entry of kind === 'SCTP-HASH' ? nodeIps.map((ip) => member(ip, port.nodePort)) : [`${port.nodePort}`]) {
      sets[`NODE-PORT-${kind}`].members.add(entry);
      if (externalLocal) sets[`NODE-PORT-LOCAL-${kind}`].members.add(entry);
    }
  }
  if (plan.healthCheckNodePort) sets['HEALTH-CHECK-NODE-PORT'].members.add(`${plan.healthCheckNodePort}`);
}

function boundAddresses(plans: ServicePortPlan[], { behaviour, hostIps }: NodeSettings): Set<string> {
  const bound = new Set<string>();
  for (const { frontends } of plans) {
    for (const { kind, ip } of frontends) {
      if (ip && (kind === 'cluster-ip' || behaviour.bindsHostAddresses || !hostIps.includes(ip))) bound.add(ip);
    }
  }
  return bound;
}

export const renderIpvs: Renderer = (plans, settings) => {
  const { family, nodePortIps, hostIps, behaviour } = settings;
  const bound = boundAddresses(plans, settings);
  const nodeIps = nodePortIps === 'all' ? hostIps : nodePortIps.filter((ip) => !isLoopback(ip));
  const sets = emptySets(family);
  sets['IPVS-IPS'].members = bound;
  const servers = new Map<string, VirtualServer>();
  for (const plan of plans) {
    addMembers(sets, plan, nodeIps, settings.nodeName);
    for (const server of serversOf(plan, nodeIps, settings)) {
      servers.set(`${server.protocol} ${server.ip} ${server.port}`, server);
    }
  }
  const roles = SET_ROLES.filter((role) => role !== 'IPVS-IPS' || behaviour.accessFilter);
  return rulesetOf({
    iptables: [ipvsRules(plans, sets, settings)],
    virtualServers: [...servers.values()],
    ipsets: new Map(roles.map((role) => [setName(role, family), sets[role]])),
    addresses: [...bound].map((ip) => ({ ip, prefix: family === 'IPv4' ? 32 : 128, device: IPVS_DEVICE })),
  });
};
