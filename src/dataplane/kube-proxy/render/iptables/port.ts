// One port's rules, in the layout with EXT and SVL chains.
import { policyBackends } from '../../plan/plan.ts';
import type { Backend, ServicePortPlan } from '../../plan/types.ts';
import { iptablesNames } from '../names.ts';
import type { NodeSettings } from '../types.ts';
import {
  acceptHealthCheck,
  addEndpointChains,
  admissions,
  backendJumps,
  clusterIpMark,
  dispatchExternal,
  dispatchInternal,
  markingFirewall,
  NO_LOCAL_ENDPOINTS,
  noLocalEndpointsDrop,
  refuseExternal,
  refuseInternal,
  rejectWithoutEndpoints,
} from './pieces.ts';
import { comment, counter, FROM_NODE, fromPods, LOOPBACK, MARK, toAddress, toPort } from './spelling.ts';
import type { Tables } from './tables.ts';

function chainOf({ port }: ServicePortPlan, kind: 'SVC' | 'SVL' | 'EXT' | 'FW'): string {
  return `KUBE-${kind}-${iptablesNames(port).port}`;
}

function addPolicyChain({ nat }: Tables, plan: ServicePortPlan, local: boolean, settings: NodeSettings): void {
  const { label } = plan.port;
  const backends = local ? plan.localBackends : plan.clusterBackends;
  if (!backends || (backends.length === 0 && !(local && settings.behaviour.markDrop))) return;
  const noteOf = ({ address }: Backend): string => (settings.largeCluster ? '' : comment(`${label} -> ${address}`));
  const rules = [
    ...(local === plan.internalLocal ? clusterIpMark(plan, settings) : []),
    ...backendJumps(plan, backends, noteOf),
  ];
  if (backends.length === 0) rules.push(noLocalEndpointsDrop(plan));
  nat.chains.set(chainOf(plan, local ? 'SVL' : 'SVC'), { rules });
}

function externalRules(plan: ServicePortPlan, { podTraffic, behaviour }: NodeSettings): string[] {
  const about = (what: string): string => comment(`${what} for ${plan.port.label} external destinations`);
  const toCluster = `-j ${chainOf(plan, 'SVC')}`;
  if (!plan.externalLocal) return [about('masquerade traffic') + MARK, toCluster];
  return [
    ...(podTraffic ? [fromPods(podTraffic) + about('pod traffic') + toCluster] : []),
    about('masquerade LOCAL traffic') + FROM_NODE + MARK,
    about('route LOCAL traffic') + FROM_NODE + toCluster,
    ...(plan.localBackends?.length || behaviour.markDrop ? [`-j ${chainOf(plan, 'SVL')}`] : []),
  ];
}

/** Returns the chain that load balancer addresses enter. */
function addFirewall({ nat, filter }: Tables, plan: ServicePortPlan, { behaviour }: NodeSettings): string {
  const { port, loadBalancerIps } = plan;
  const external = chainOf(plan, 'EXT');
  if (!plan.sourceRanges || loadBalancerIps.length === 0) return external;
  const name = chainOf(plan, 'FW');
  if (behaviour.markDrop) {
    nat.chains.set(name, { rules: markingFirewall(plan, external) });
    return name;
  }
  const last = comment(`other traffic to ${port.label} will be dropped by KUBE-PROXY-FIREWALL`).trimEnd();
  nat.chains.set(name, {
    rules: [...admissions(plan, external, loadBalancerIps), ...(behaviour.firewallNote ? [last] : [])],
  });
  for (const ip of loadBalancerIps) {
    const refused = toAddress(port, ip, `${port.label} traffic not accepted by ${name}`);
    filter.rulesOf('KUBE-PROXY-FIREWALL').push(`${refused}-j DROP`);
  }
  return name;
}

function addExternal(tables: Tables, plan: ServicePortPlan, settings: NodeSettings): void {
  const { port } = plan;
  const name = chainOf(plan, 'EXT');
  tables.nat.chains.set(name, { rules: externalRules(plan, settings) });
  dispatchExternal(tables.nat, plan, name, addFirewall(tables, plan, settings));
  if (port.nodePort) {
    const matches = toPort(port, port.nodePort, port.label);
    const nodePorts = tables.nat.rulesOf('KUBE-NODEPORTS');
    if (settings.nfacct && settings.localhostNodePorts && settings.family === 'IPv4') {
      nodePorts.push(`-d ${LOOPBACK.IPv4} ${matches}${counter('localhost_nps_accepted_pkts')}-j ${name}`);
    }
    nodePorts.push(`${matches}-j ${name}`);
  }
  if (policyBackends(plan, 'external').length === 0 && !settings.behaviour.markDrop) {
    refuseExternal(tables, plan, NO_LOCAL_ENDPOINTS, '-j DROP');
  }
}

export function addPort(tables: Tables, plan: ServicePortPlan, settings: NodeSettings): void {
  acceptHealthCheck(tables, plan);
  if (!plan.hasEndpoints) {
    rejectWithoutEndpoints(tables, plan, settings);
    return;
  }
  if (policyBackends(plan, 'internal').length > 0 || settings.behaviour.markDrop) {
    dispatchInternal(tables.nat, plan, chainOf(plan, plan.internalLocal ? 'SVL' : 'SVC'));
  } else {
    refuseInternal(tables, plan, NO_LOCAL_ENDPOINTS, '-j DROP');
  }
  if (plan.external) addExternal(tables, plan, settings);
  addPolicyChain(tables, plan, false, settings);
  addPolicyChain(tables, plan, true, settings);
  addEndpointChains(tables.nat, plan, settings);
}
