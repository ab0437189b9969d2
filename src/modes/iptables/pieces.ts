// The parts of a port's rules that both layouts have.
import { reachableBackends } from '../../routes/route.ts';
import type { Backend, Route } from '../../routes/types.ts';
import { iptablesNames } from '../names.ts';
import type { NodeSettings } from '../types.ts';
import { comment, host, MARK, oneIn, recent, source, toAddress, toPort } from './spelling.ts';
import type { Table, Tables } from './tables.ts';

export function addEndpointChains(nat: Table, route: Route, { family, largeCluster }: NodeSettings): void {
  const { port } = route;
  const names = iptablesNames(port);
  const protocol = port.protocol.toLowerCase();
  const note = largeCluster ? '' : comment(port.label);
  for (const backend of reachableBackends(route)) {
    const name = `KUBE-SEP-${names.endpoint(backend)}`;
    const remember = port.affinitySeconds === undefined ? '' : recent('--set', name, family);
    const hairpin = `-s ${host(backend.ip)} ${note}${MARK}`;
    const translate = `-p ${protocol} ${note}${remember}-m ${protocol} -j DNAT --to-destination ${backend.address}`;
    nat.chains.set(name, { rules: [hairpin, translate] });
  }
}

export function affinityJumps({ port }: Route, backends: Backend[], noteOf: (backend: Backend) => string): string[] {
  if (port.affinitySeconds === undefined) return [];
  return backends.map((backend) => {
    const name = `KUBE-SEP-${iptablesNames(port).endpoint(backend)}`;
    return `${noteOf(backend)}${recent(`--rcheck --seconds ${port.affinitySeconds} --reap`, name, port.family)}-j ${name}`;
  });
}

export function randomJumps(
  { port }: Route,
  backends: Backend[],
  noteOf: (backend: Backend, index: number) => string,
): string[] {
  const names = iptablesNames(port);
  return backends.map((backend, index) => {
    const left = backends.length - index;
    return `${noteOf(backend, index)}${left > 1 ? oneIn(left) : ''}-j KUBE-SEP-${names.endpoint(backend)}`;
  });
}

export function clusterIpMark({ port }: Route, { masqueradeAll, podTraffic }: NodeSettings): string[] {
  if (!masqueradeAll && !podTraffic) return [];
  return [toAddress(port, port.clusterIp, `${port.label} cluster IP`, masqueradeAll ? undefined : podTraffic) + MARK];
}

/** Jumps to `target` for each admitted source. `ownIps` are admitted along with the node. */
export function admissions(route: Route, target: string, ownIps: string[]): string[] {
  const jump = `${comment(`${route.port.label} loadbalancer IP`)}-j ${target}`;
  if (!route.sourceRanges) return [jump];
  return [...route.sourceRanges, ...(route.admitsNode ? ownIps.map(host) : [])].map((cidr) => source(cidr) + jump);
}

/** Until 1.25 the firewall chain holds one copy of its rules for each load balancer address. */
export function markingFirewall(route: Route, target: string, first: string[] = []): string[] {
  const drop = `${comment(`${route.port.label} loadbalancer IP`)}-j KUBE-MARK-DROP`;
  return route.loadBalancerIps.flatMap((ip) => [...first, ...admissions(route, target, [ip]), drop]);
}

export function refuseInternal({ filter }: Tables, { port }: Route, why: string, verdict: string): void {
  filter.rulesOf('KUBE-SERVICES').push(toAddress(port, port.clusterIp, `${port.label} ${why}`) + verdict);
}

export function refuseExternal({ filter }: Tables, { port, frontends }: Route, why: string, verdict: string): void {
  const note = `${port.label} ${why}`;
  for (const { kind, ip, port: number } of frontends) {
    if (kind === 'cluster-ip') continue;
    const matches = ip ? toAddress(port, ip, note) : toPort(port, number, note, '-m addrtype --dst-type LOCAL ');
    filter.rulesOf('KUBE-EXTERNAL-SERVICES').push(matches + verdict);
  }
}

export function acceptHealthCheck({ filter }: Tables, { port, healthCheckNodePort }: Route): void {
  if (!healthCheckNodePort) return;
  const matches = toPort({ protocol: 'TCP' }, healthCheckNodePort, `${port.label} health check node port`);
  filter.rulesOf('KUBE-NODEPORTS').push(`${matches}-j ACCEPT`);
}

/** Sends each external and load balancer address to its chain. */
export function dispatchExternal(nat: Table, route: Route, externalChain: string, loadBalancerChain: string): void {
  const { port } = route;
  const services = nat.rulesOf('KUBE-SERVICES');
  for (const ip of port.externalIps) {
    services.push(`${toAddress(port, ip, `${port.label} external IP`)}-j ${externalChain}`);
  }
  for (const ip of route.loadBalancerIps) {
    services.push(`${toAddress(port, ip, `${port.label} loadbalancer IP`)}-j ${loadBalancerChain}`);
  }
}

export function dispatchInternal(nat: Table, { port }: Route, chain: string): void {
  nat.rulesOf('KUBE-SERVICES').push(`${toAddress(port, port.clusterIp, `${port.label} cluster IP`)}-j ${chain}`);
}
