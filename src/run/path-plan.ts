// Whose connections a run follows, and which nodes it reads for that.
import { backendNodes } from '../analysis/path/backends.ts';
import { type Caller, callerOfPod, connectionsOf, readyBackendsOf } from '../analysis/path/connections.ts';
import type { Connection } from '../analysis/path/types.ts';
import { DoctorError } from '../base/errors.ts';
import { cidrContains } from '../base/net/address.ts';
import { unique } from '../base/util.ts';
import { isVirtualNode } from '../model/nodes.ts';
import type { Run } from './open.ts';
import { parseSourceIp } from './sender.ts';

export const MAX_BACKEND_NODES = 5;
export const MAX_RESOLVER_NODES = 2;
/** With more `--node`s than this, the run is an audit of them. */
const MAX_CLIENT_NODES = 5;

export interface PathPlan {
  callers: Caller[];
  /** All that are read for the paths, the callers' first. */
  nodes: string[];
  /** The TARGET's backends' nodes that are past the limit. */
  leftOut: string[];
}

function outsideCaller({ cluster, scope, options, nodes }: Run, source: string): Caller {
  const ip = parseSourceIp(source);
  const [node] = nodes;
  if (!ip) throw new DoctorError('usage', `--source "${source}" is not an IP address`);
  if (options.client || !options.nodes || !node || nodes.length > 1 || scope.targets.length === 0) {
    throw new DoctorError(
      'usage',
      '--source needs a TARGET and one --node, and no --client',
      'For example: diagnose shop/web --node node-1 --source 203.0.113.9',
    );
  }
  const pod = cluster.index.pods.withAddress(ip);
  if (pod?.spec.nodeName === node) return { ...callerOfPod(pod, node), ips: [ip] };
  const isPodHere = !pod && cluster.index.nodes.podCidrsOf(node).some((range) => cidrContains(range, ip));
  return { kind: isPodHere ? 'pod' : 'outside', node, ips: [ip] };
}

function callersOf(run: Run): Caller[] {
  const { scope, options, nodes } = run;
  if (options.source !== undefined) return [outsideCaller(run, options.source)];
  if (scope.targets.length === 0) return [];
  const pod = scope.client?.pod;
  if (pod) return [callerOfPod(pod, pod.spec.nodeName as string)];
  const isNamed = options.nodes && !options.nodeSelector && nodes.length <= MAX_CLIENT_NODES;
  return isNamed ? nodes.map((node) => ({ kind: 'node', node, ips: [] })) : [];
}

/** With no client there is no path, but the TARGET's backends can still be compared with each other. */
function planBackends({ cluster, scope, nodes }: Run): PathPlan | undefined {
  const backends = scope.targets.flatMap((target) => readyBackendsOf(cluster, target));
  const hosts = backendNodes(cluster, backends).filter((node) => nodes.includes(node));
  return hosts.length > 0 ? { callers: [], nodes: hosts.slice(0, MAX_BACKEND_NODES), leftOut: [] } : undefined;
}

/** Undefined for an audit. `--node` alone reads no other node than those that it names. */
export function planPaths(run: Run): PathPlan | undefined {
  const { cluster, scope, options, source } = run;
  const callers = callersOf(run);
  if (callers.length === 0) return planBackends(run);
  const connections = callers.flatMap((caller) => connectionsOf(cluster, scope.targets, caller));
  const isReadable = (name: string): boolean => {
    const node = cluster.nodes.get(name);
    if (!options.client && !options.source && !options.wholePath) return run.nodes.includes(name);
    return (
      source.savedNodes?.includes(name) ?? (node === undefined ? Boolean(cluster.gaps.Node) : !isVirtualNode(node))
    );
  };
  const near = unique([
    ...callers.map(({ node }) => node),
    ...connections.map(({ client }) => client.node).filter(isReadable),
  ]);
  const far = (purpose: Connection['purpose']): string[] =>
    backendNodes(
      cluster,
      connections.flatMap((connection) => (connection.purpose === purpose ? connection.backends : [])),
    ).filter((node) => !near.includes(node));
  const backends = far('target');
  const chosen = backends.filter(isReadable).slice(0, MAX_BACKEND_NODES);
  const nodes = unique([...near, ...chosen, ...far('resolver').filter(isReadable).slice(0, MAX_RESOLVER_NODES)]);
  const leftOut = chosen.length === MAX_BACKEND_NODES ? backends.filter((node) => !nodes.includes(node)) : [];
  return { callers, nodes, leftOut };
}
