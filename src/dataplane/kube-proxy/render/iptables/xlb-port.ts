// One port's rules, in the older layout where an XLB chain serves the external Local policy.
import type { ServicePortPlan } from '../../plan/types.ts';
import { iptablesNames } from '../names.ts';
import type { NodeSettings } from '../types.ts';
import {
  acceptHealthCheck,
  addEndpointChains,
  affinityJumps,
  backendJumps,
  clusterIpMark,
  dispatchExternal,
  dispatchInternal,
  markingFirewall,
  noLocalEndpointsDrop,
  randomJumps,
  rejectWithoutEndpoints,
} from './pieces.ts';
import { comment, FROM_NODE, fromPods, LOOPBACK, MARK, toAddress, toPort } from './spelling.ts';
import type { Tables } from './tables.ts';

function serviceRules(plan: ServicePortPlan, settings: NodeSettings): string[] {
  const { port, clusterBackends = [] } = plan;
  const rules = clusterIpMark(plan, settings);
  if (!plan.externalLocal) {
    for (const ip of port.externalIps) {
      rules.push(toAddress(port, ip, `${port.label} external IP`, settings.podTraffic) + MARK);
    }
    if (port.nodePort) rules.push(toPort(port, port.nodePort, port.label) + MARK);
  }
  const noteOf = (): string => (settings.largeCluster ? '' : comment(port.label));
  return [...rules, ...backendJumps(plan, clusterBackends, noteOf)];
}

function localRules(
  plan: ServicePortPlan,
  service: string,
  { podTraffic, behaviour, largeCluster }: NodeSettings,
): string[] {
  const { port, localBackends = [] } = plan;
  const podNote = comment('Redirect pods trying to reach external loadbalancer VIP to clusterIP');
  const plainNote = (): string => (largeCluster ? '' : comment(port.label));
  return [
    ...(podTraffic ? [`${fromPods(podTraffic)}${podNote}-j ${service}`] : []),
    comment(`masquerade LOCAL traffic for ${port.label} LB IP`) + FROM_NODE + MARK,
    `${comment(`route LOCAL traffic for ${port.label} LB IP to service chain`)}${FROM_NODE}-j ${service}`,
    ...affinityJumps(plan, localBackends, behaviour.balancingComments ? () => comment(port.label) : plainNote),
    ...randomJumps(plan, localBackends, (_, index) =>
      behaviour.balancingComments ? comment(`Balancing rule ${index} for ${port.label}`) : plainNote(),
    ),
    ...(localBackends.length === 0 ? [noLocalEndpointsDrop(plan)] : []),
  ];
}

export function addXlbPort(tables: Tables, plan: ServicePortPlan, settings: NodeSettings): void {
  const { nat } = tables;
  const { port, externalLocal } = plan;
  const suffix = iptablesNames(port).port;
  const [service, local, firewall] = [`KUBE-SVC-${suffix}`, `KUBE-XLB-${suffix}`, `KUBE-FW-${suffix}`];
  acceptHealthCheck(tables, plan);
  if (externalLocal) nat.chains.set(local, { rules: plan.hasEndpoints ? localRules(plan, service, settings) : [] });
  if (!plan.hasEndpoints) {
    rejectWithoutEndpoints(tables, plan, settings);
    return;
  }
  const external = externalLocal ? local : service;
  nat.chains.set(service, { rules: serviceRules(plan, settings) });
  dispatchInternal(nat, plan, service);
  dispatchExternal(nat, plan, external, firewall);
  if (plan.loadBalancerIps.length > 0) {
    const mark = externalLocal ? [] : [comment(`${port.label} loadbalancer IP`) + MARK];
    nat.chains.set(firewall, { rules: markingFirewall(plan, external, mark) });
  }
  if (port.nodePort) {
    const matches = toPort(port, port.nodePort, port.label);
    if (externalLocal) nat.rulesOf('KUBE-NODEPORTS').push(`-s ${LOOPBACK[settings.family]} ${matches}${MARK}`);
    nat.rulesOf('KUBE-NODEPORTS').push(`${matches}-j ${external}`);
  }
  addEndpointChains(nat, plan, settings);
}
