// Finds the UDP Service ports that a flow's destination belongs to.
import { familyOf, isLoopback } from '../../../base/net/address.ts';
import { formatSocket, type SocketAddress } from '../../../base/net/socket.ts';
import { memoize, pushTo } from '../../../base/util.ts';
import { nodePortTest } from '../../../dataplane/kube-proxy/expect/addresses.ts';
import { servicePortsOf } from '../../../dataplane/kube-proxy/plan/ports.ts';
import type { FrontendKind, ProxiedPort } from '../../../dataplane/kube-proxy/plan/types.ts';
import { ownAddressesOf } from '../../../model/nodes.ts';
import type { ServiceState } from '../../../model/view.ts';
import type { NodeContext } from '../../types.ts';

export type FlowContext = Pick<NodeContext, 'cluster' | 'scope' | 'state' | 'profile'>;

export interface UdpFrontend {
  kind: FrontendKind;
  port: ProxiedPort;
  /** Where a flow may rightly go. Under publishNotReadyAddresses an endpoint is ready without serving. */
  serving: Set<string>;
}

type Index = Map<string, UdpFrontend[]>;

function indexOf(states: Iterable<ServiceState>): Index {
  const index: Index = new Map();
  for (const state of states) {
    if (!state.service?.spec.ports?.some(({ protocol }) => protocol === 'UDP')) continue;
    for (const port of servicePortsOf(state)) {
      if (port.protocol !== 'UDP') continue;
      const serving = new Set(
        port.endpoints.filter((each) => each.serving || each.ready).map(({ address }) => address),
      );
      for (const { kind, ip, port: number } of port.frontends) {
        pushTo(index, ip ? formatSocket({ ip, port: number }) : `${port.family} ${number}`, { kind, port, serving });
      }
    }
  }
  return index;
}

const currentIndex = memoize((services: Map<string, ServiceState>) => indexOf(services.values()));

export interface FrontendFinder {
  current(destination: SocketAddress): UdpFrontend[];
  /** In the states that a healthy kube-proxy may still hold. */
  earlier(destination: SocketAddress): UdpFrontend[];
  isNodeAddress(ip: string): boolean;
  /** Whether kube-proxy is sure to translate node ports on this address of the node. */
  servesNodePorts(ip: string): boolean;
}

export function frontendFinder(context: FlowContext): FrontendFinder {
  const { cluster, state } = context;
  const own = new Set(ownAddressesOf(cluster.nodes.get(state.node), state.rules));
  const isNodeAddress = (ip: string): boolean => own.has(ip) || isLoopback(ip);
  const finderIn =
    (index: Index) =>
    (destination: SocketAddress): UdpFrontend[] =>
      index.get(formatSocket(destination)) ??
      (isNodeAddress(destination.ip) ? index.get(`${familyOf(destination.ip)} ${destination.port}`) : undefined) ??
      [];
  return {
    current: finderIn(currentIndex(cluster.services)),
    earlier: finderIn(indexOf([...cluster.earlier.values()].flat())),
    isNodeAddress,
    servesNodePorts: nodePortTest(context),
  };
}
