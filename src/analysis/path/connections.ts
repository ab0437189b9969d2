// Turns the TARGETs into the connections that a client would make.
import { FAMILIES, type Family, familyOf, isLoopback } from '../../base/net/address.ts';
import { formatSocket, type Protocol } from '../../base/net/socket.ts';
import type { Backend, Frontend, ProxiedPort } from '../../dataplane/kube-proxy/plan/types.ts';
import { clusterDnsOf, DNS_PORT, serviceWithClusterIp } from '../../model/cluster-dns.ts';
import { reportedAddressesOf } from '../../model/nodes.ts';
import type { Pod } from '../../model/objects.ts';
import { declaredPorts, podAddressesOf } from '../../model/pods.ts';
import type { Target } from '../../model/scope.ts';
import { endpointsOf, type ServiceState } from '../../model/service-ports.ts';
import type { ClusterView } from '../../model/view.ts';
import type { NodeContext } from '../types.ts';
import { chosenBackends } from './backends.ts';
import { isLocalCacheAddress, resolverAddresses } from './resolver.ts';
import type { Connection, PathBackend, PathClient } from './types.ts';

/** Of a headless Service's endpoints, this many are followed. */
const MAX_DIRECT_BACKENDS = 5;
/** NodeLocal DNSCache takes cluster DNS's own address, and reaches its Pods through this Service. */
const CACHE_UPSTREAM = 'kube-system/kube-dns-upstream';

/** The client, with one address for each of its families. A node has none here. */
export interface Caller extends Omit<PathClient, 'ip'> {
  ips: string[];
}

interface Dialling {
  cluster: ClusterView;
  caller: Caller;
  /** Empty before the first reading. */
  nodes: Map<string, NodeContext>;
  purpose: Connection['purpose'];
  dialsName: boolean;
}

export function callerOfPod(pod: Pod, node: string): Caller {
  return pod.spec.hostNetwork
    ? { kind: 'node', node, pod, ips: [] }
    : { kind: 'pod', node, pod, ips: podAddressesOf(pod) };
}

/** Identifies a connection across readings. */
export function connectionKey({ purpose, client, destination }: Connection): string {
  return `${purpose} ${client.node} ${formatSocket(destination)}/${destination.protocol}`;
}

function nodeAddresses(cluster: ClusterView, node: string): string[] {
  return reportedAddressesOf(cluster.nodes.get(node));
}

function nodeWithAddress(cluster: ClusterView, ip: string): string | undefined {
  return cluster.index.nodes.withAddress(ip)[0]?.metadata.name;
}

/** Undefined when the caller has no address of this family. */
function clientIn({ ips, ...client }: Caller, family: Family): PathClient | undefined {
  const ip = ips.find((each) => familyOf(each) === family);
  return ip || client.kind === 'node' ? { ...client, ip } : undefined;
}

export function backendOf(
  cluster: ClusterView,
  service: string,
  { ip, port, nodeName, targetRef }: Backend,
): PathBackend {
  const pod = cluster.index.pods.referredTo(targetRef, service.slice(0, service.indexOf('/')));
  return { ip, port, node: nodeName ?? pod?.spec.nodeName ?? nodeWithAddress(cluster, ip), pod };
}

/**
 * Without an address in the TARGET, an outside client tries every external entry point, and an inside client uses the
 * cluster IP.
 */
function dialledFrontends({ caller }: Dialling, target: Target, { frontends }: ProxiedPort): Frontend[] {
  if (target.nodePort) return frontends.filter(({ kind }) => kind === 'node-port');
  if (target.ip) return frontends.filter(({ ip }) => ip === target.ip);
  const outer = frontends.filter(({ kind }) => kind !== 'cluster-ip');
  return caller.kind === 'outside' && outer.length > 0 ? outer : frontends.slice(0, 1);
}

function toFrontend(dialling: Dialling, target: Target, port: ProxiedPort, frontend: Frontend): Connection[] {
  const { cluster, caller, nodes, purpose, dialsName } = dialling;
  const { service, name, protocol, family } = port;
  const ip = frontend.ip ?? target.ip ?? nodeAddresses(cluster, caller.node).find((each) => familyOf(each) === family);
  const own = clientIn(caller, family);
  if (!own || !ip || familyOf(ip) !== family) return [];
  // A node port on another node is translated on that node, which treats the client as external.
  const entry =
    frontend.kind === 'node-port' && !isLoopback(ip) ? (nodeWithAddress(cluster, ip) ?? own.node) : own.node;
  const ownIp = own.ip ?? nodeAddresses(cluster, own.node).find((each) => familyOf(each) === family);
  const client: PathClient = entry === own.node ? own : { ...own, kind: 'outside', node: entry, ip: ownIp };
  const backends = chosenBackends(cluster, port, frontend, client, nodes.get(client.node)?.profile);
  return [
    {
      purpose,
      dialsName,
      client,
      service,
      port: { name, protocol, family },
      frontend: frontend.kind,
      destination: { ip, port: frontend.port, protocol },
      backends: backends.map((backend) => backendOf(cluster, service, backend)),
    },
  ];
}

function direct({ caller, purpose, dialsName }: Dialling, backend: PathBackend, protocol: Protocol): Connection[] {
  const { ip, port } = backend;
  const client = clientIn(caller, familyOf(ip));
  const backends = backend.node ? [backend] : [];
  return client ? [{ purpose, dialsName, client, destination: { ip, port, protocol }, backends }] : [];
}

const isNamed = ({ portName, protocol }: Target, port: { name?: string; protocol?: Protocol }): boolean =>
  portName === undefined || (portName === (port.name ?? '') && protocol === (port.protocol ?? 'TCP'));

/** DNS gives the client the endpoints' own addresses. */
function toHeadless(dialling: Dialling, target: Target, { key, service, slices }: ServiceState): Connection[] {
  const ports = (service?.spec.ports ?? []).filter((port) => isNamed(target, port));
  return ports.flatMap(({ name = '', protocol = 'TCP' }) =>
    FAMILIES.flatMap((family) =>
      endpointsOf(slices, family, name, protocol)
        .filter(({ ready }) => ready)
        .slice(0, MAX_DIRECT_BACKENDS)
        .flatMap((backend) => direct(dialling, backendOf(dialling.cluster, key, backend), protocol))
        .map((connection) => ({ ...connection, service: key, port: { name, protocol, family } })),
    ),
  );
}

/** A Pod's address, a node's, or one that the cluster does not know. */
function toAddress(dialling: Dialling, { ip, port, protocol }: Target): Connection[] {
  if (!ip) return [];
  const { cluster } = dialling;
  const host = nodeWithAddress(cluster, ip);
  const pod = host ? undefined : cluster.index.pods.withAddress(ip);
  const declared = (pod ? declaredPorts(pod) : []).filter(
    (each) =>
      (port ?? each.containerPort) === each.containerPort && (!protocol || (each.protocol ?? 'TCP') === protocol),
  );
  const ports = declared.length > 0 || port === undefined ? declared : [{ containerPort: port, protocol }];
  return ports.flatMap((each) =>
    direct(dialling, { ip, port: each.containerPort, node: host ?? pod?.spec.nodeName, pod }, each.protocol ?? 'TCP'),
  );
}

function toTarget(dialling: Dialling, target: Target): Connection[] {
  const state = target.service === undefined ? undefined : dialling.cluster.services.get(target.service);
  if (!state) return toAddress(dialling, target);
  if (state.service?.spec.clusterIP === 'None') return toHeadless(dialling, target, state);
  return state.ports
    .filter((port) => isNamed(target, port))
    .flatMap((port) =>
      dialledFrontends(dialling, target, port).flatMap((frontend) => toFrontend(dialling, target, port, frontend)),
    );
}

/** The TARGET's ready backends, regardless of the client. */
export function readyBackendsOf(cluster: ClusterView, { service }: Target): PathBackend[] {
  const state = service === undefined ? undefined : cluster.services.get(service);
  if (!state) return [];
  return (state.service?.spec.ports ?? [])
    .flatMap(({ name = '', protocol = 'TCP' }) =>
      FAMILIES.flatMap((family) => endpointsOf(state.slices, family, name, protocol)),
    )
    .filter(({ ready }) => ready)
    .map((backend) => backendOf(cluster, state.key, backend));
}

function dnsPortOf(state: ServiceState, protocol: Protocol): Target[] {
  const port = state.ports.find((each) => each.port === DNS_PORT && each.protocol === protocol);
  return port ? [{ text: state.key, service: state.key, portName: port.name, protocol }] : [];
}

/** A cache on the node answers the client itself, and asks cluster DNS over TCP, from the node. */
function toResolver(dialling: Dialling, ip: string): Connection[] {
  const { cluster, caller, nodes } = dialling;
  if (isLocalCacheAddress(cluster, nodes.get(caller.node), ip)) {
    const upstream = cluster.services.get(CACHE_UPSTREAM) ?? clusterDnsOf(cluster);
    const fromNode: Dialling = { ...dialling, caller: { kind: 'node', node: caller.node, ips: [] } };
    return [
      ...direct(dialling, { ip, port: DNS_PORT, node: caller.node }, 'UDP'),
      ...(upstream ? dnsPortOf(upstream, 'TCP') : []).flatMap((target) => toTarget(fromNode, target).slice(0, 1)),
    ];
  }
  const state = serviceWithClusterIp(cluster, ip);
  const targets = state ? dnsPortOf(state, 'UDP') : [{ text: ip, port: DNS_PORT, protocol: 'UDP' as const }];
  return targets.flatMap((target) => toTarget(dialling, { ...target, ip }));
}

/** The connections to the TARGETs, then those to the resolver. */
export function connectionsOf(
  cluster: ClusterView,
  targets: Target[],
  caller: Caller,
  nodes: Map<string, NodeContext> = new Map(),
): Connection[] {
  const known = { cluster, caller, nodes };
  const resolvers = caller.pod ? resolverAddresses(cluster, caller.pod, nodes.get(caller.node)) : [];
  const dialsName = targets.some(({ dnsName }) => dnsName !== undefined);
  const all = [
    ...targets.flatMap((target) =>
      toTarget({ ...known, purpose: 'target', dialsName: target.dnsName !== undefined }, target),
    ),
    ...resolvers.flatMap((ip) => toResolver({ ...known, purpose: 'resolver', dialsName }, ip)),
  ];
  return [...new Map(all.map((connection) => [connectionKey(connection), connection])).values()];
}
