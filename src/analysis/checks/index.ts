import type { Check, ClusterContext, FleetContext, NodeContext } from '../types.ts';
import { staleFlowsCheck } from './conntrack/index.ts';
import { conntrackPressure } from './conntrack/pressure.ts';
import { ENDPOINTS_CHECKS } from './endpoints/index.ts';
import { HOST_CHECKS } from './host/index.ts';
import { PROXY_CHECKS } from './proxy/index.ts';
import { unlikePeers } from './proxy/peers.ts';
import { rulesCheck } from './rules/index.ts';
import { SERVICE_CHECKS, SERVICE_NODE_CHECKS } from './service/index.ts';
import { nodeAddressCheck } from './service/node-address.ts';

/** They need only the API's objects. */
export const CLUSTER_CHECKS: Check<ClusterContext>[] = [...ENDPOINTS_CHECKS, ...SERVICE_CHECKS];

/** In order: rules, conntrack, service, host, then kube-proxy's own, which look at what the others saw. */
export const NODE_CHECKS: Check<NodeContext>[] = [
  rulesCheck,
  staleFlowsCheck,
  conntrackPressure,
  ...SERVICE_NODE_CHECKS,
  ...HOST_CHECKS,
  ...PROXY_CHECKS,
];

export const FLEET_CHECKS: Check<FleetContext>[] = [nodeAddressCheck, unlikePeers];
