// One port's rules, in the layout with EXT and SVL chains.
import { policyBackends } from '../../routes/route.ts';
import type { Backend, Route } from '../../routes/types.ts';
import { iptablesNames } from '../names.ts';
import type { NodeSettings } from '../types.ts';
import {
  acceptHealthCheck,
  addEndpointChains,
  admissions,
  affinityJumps,
  clusterIpMark,
  dispatchExternal,
  dispatchInternal,
  markingFirewall,
  randomJumps,
  refuseExternal,
  refuseInternal,
} from './pieces.ts';
import { comment, counter, fromPods, LOOPBACK, MARK, REJECT, toAddress, toPort } from './spelling.ts';
import type { Tables } from './tables.ts';

const NONE_HERE = 'has no local endpoints';
const FROM_NODE = '-m addrtype --src-type LOCAL ';

function chainOf({ port }: Route, kind: 'SVC' | 'SVL' | 'EXT' | 'FW'): string {
  return `KUBE-${kind}-${iptablesNames(port).port}`;
}

function addPolicyChain({ nat }: Tables, route: Route, local: boolean, settings: NodeSettings): void {
  const { label } = route.port;
  const backends = local ? route.localBackends : route.clusterBackends;
  if (!backends || (backends.length === 0 && !(local && settings.behaviour.markDrop))) return;
  const noteOf = ({ address }: Backend): string => (settings.largeCluster ? '' : comment(`${label} -> ${address}`));
  const rules = [
    ...(local === route.internalLocal ? clusterIpMark(route, settings) : []),
    ...affinityJumps(route, backends, noteOf),
    ...randomJumps(route, backends, noteOf),
  ];
  if (backends.length === 0) rules.push(`${comment(`${label} ${NONE_HERE}`)}-j KUBE-MARK-DROP`);
  nat.chains.set(chainOf(route, local ? 'SVL' : 'SVC'), { rules });
}

function externalRules(route: Route, { podTraffic, behaviour }: NodeSettings): string[] {
  const about = (what: string): string => comment(`${what} for ${route.port.label} external destinations`);
  const toCluster = `-j ${chainOf(route, 'SVC')}`;
  if (!route.externalLocal) return [about('masquerade traffic') + MARK, toCluster];
  return [
    ...(podTraffic ? [fromPods(podTraffic) + about('pod traffic') + toCluster] : []),
    about('masquerade LOCAL traffic') + FROM_NODE + MARK,
    about('route LOCAL traffic') + FROM_NODE + toCluster,
    ...(route.localBackends?.length || behaviour.markDrop ? [`-j ${chainOf(route, 'SVL')}`] : []),
  ];
}

/** Returns the chain that load balancer addresses enter. */
function addFirewall({ nat, filter }: Tables, route: Route, { behaviour }: NodeSettings): string {
  const { port, loadBalancerIps } = route;
  const external = chainOf(route, 'EXT');
  if (!route.sourceRanges || loadBalancerIps.length === 0) return external;
  const name = chainOf(route, 'FW');
  if (behaviour.markDrop) {
    nat.chains.set(name, { rules: markingFirewall(route, external) });
    return name;
  }
  const last = comment(`other traffic to ${port.label} will be dropped by KUBE-PROXY-FIREWALL`).trimEnd();
  nat.chains.set(name, {
    rules: [...admissions(route, external, loadBalancerIps), ...(behaviour.firewallNote ? [last] : [])],
  });
  for (const ip of loadBalancerIps) {
    const refused = toAddress(port, ip, `${port.label} traffic not accepted by ${name}`);
    filter.rulesOf('KUBE-PROXY-FIREWALL').push(`${refused}-j DROP`);
  }
  return name;
}

function addExternal(tables: Tables, route: Route, settings: NodeSettings): void {
  const { port } = route;
  const name = chainOf(route, 'EXT');
  tables.nat.chains.set(name, { rules: externalRules(route, settings) });
  dispatchExternal(tables.nat, route, name, addFirewall(tables, route, settings));
  if (port.nodePort) {
    const matches = toPort(port, port.nodePort, port.label);
    const nodePorts = tables.nat.rulesOf('KUBE-NODEPORTS');
    if (settings.nfacct && settings.localhostNodePorts && settings.family === 'IPv4') {
      nodePorts.push(`-d ${LOOPBACK.IPv4} ${matches}${counter('localhost_nps_accepted_pkts')}-j ${name}`);
    }
    nodePorts.push(`${matches}-j ${name}`);
  }
  if (policyBackends(route, 'external').length === 0 && !settings.behaviour.markDrop) {
    refuseExternal(tables, route, NONE_HERE, '-j DROP');
  }
}

export function addPort(tables: Tables, route: Route, settings: NodeSettings): void {
  acceptHealthCheck(tables, route);
  if (!route.hasEndpoints) {
    refuseInternal(tables, route, 'has no endpoints', REJECT[settings.family]);
    refuseExternal(tables, route, 'has no endpoints', REJECT[settings.family]);
    return;
  }
  if (policyBackends(route, 'internal').length > 0 || settings.behaviour.markDrop) {
    dispatchInternal(tables.nat, route, chainOf(route, route.internalLocal ? 'SVL' : 'SVC'));
  } else {
    refuseInternal(tables, route, NONE_HERE, '-j DROP');
  }
  if (route.external) addExternal(tables, route, settings);
  addPolicyChain(tables, route, false, settings);
  addPolicyChain(tables, route, true, settings);
  addEndpointChains(tables.nat, route, settings);
}
