// Which hop of a connection a finding of a node or of the API's objects breaks.
import { familyOf } from '../../base/net/address.ts';
import { areaOf, type FindingCode, isAboutNodes } from '../catalogue/index.ts';
import type { Area, Observation } from '../types.ts';
import type { Connection, HopKind, HopResult } from './types.ts';

const HOP_OF_AREA: Partial<Record<Area, HopKind>> = {
  rules: 'client-node',
  conntrack: 'client-node',
  proxy: 'client-node',
  host: 'client-node',
  endpoints: 'socket',
  service: 'socket',
  backend: 'socket',
  dns: 'resolver',
};

/** Where a code departs from its area. `undefined`: it breaks no hop of a client's connection. */
const HOP_OF_CODE: Partial<Record<FindingCode, HopKind | undefined>> = {
  'rules-health-check-filtered': undefined,
  'service-health-check-closed': undefined,
  'service-health-check-wrong': undefined,
  'service-health-check-left-open': undefined,
  'service-load-balancer-pending': undefined,
  'service-load-balancer-family-mismatch': undefined,
  'service-mixed-protocol-refused': undefined,
  'service-no-local-endpoint': 'client-node',
  'service-external-ip-is-node': 'client-node',
  'service-not-proxied': 'client-node',
  'service-proxy-protocol-bypassed': 'client-node',
};

/** Faults of a node that also stop what arrives for its backends. */
export const BACKEND_NODE_CODES: readonly FindingCode[] = ['host-forwarding-off', 'conntrack-table-full'];

function concernsService({ code, services, ports = [] }: Observation, { service, port }: Connection): boolean {
  if (services.length === 0) return true;
  if (service === undefined || !services.includes(service)) return isAboutNodes(code) && areaOf(code) === 'host';
  return (
    ports.length === 0 ||
    ports.some(
      ({ name, protocol, family }) => name === port?.name && protocol === port.protocol && family === port.family,
    )
  );
}

function breaksBackendNode({ code, cause, nodes = [] }: Observation, connection: Connection): string | undefined {
  if (!BACKEND_NODE_CODES.includes(code)) return undefined;
  const isForwarded = code === 'host-forwarding-off';
  if (isForwarded && cause !== familyOf(connection.destination.ip)) return undefined;
  return connection.backends.find(
    ({ node = '', pod }) => nodes.includes(node) && !(isForwarded && (!pod || pod.spec.hostNetwork)),
  )?.node;
}

/** Only an error fails a hop. A rule that may drop the packet leaves it in doubt. */
export function hopBrokenBy(observation: Observation, connection: Connection): HopResult | undefined {
  const { code, severity, summary: detail, nodes = [] } = observation;
  if (severity !== 'error' && code !== 'rules-may-drop') return undefined;
  const result = { connection, observation, detail, state: severity === 'error' ? 'failed' : 'not-checked' } as const;
  const hop = code in HOP_OF_CODE ? HOP_OF_CODE[code] : HOP_OF_AREA[areaOf(code)];
  const { node } = connection.client;
  if (hop === 'resolver') return connection.client.pod ? { ...result, hop } : undefined;
  if (hop === 'client-node' && nodes.length > 0 && !nodes.includes(node)) {
    const far = breaksBackendNode(observation, connection);
    return far ? { ...result, hop: 'backend-node', node: far } : undefined;
  }
  if (!hop || !concernsService(observation, connection)) return undefined;
  return { ...result, hop, node: hop === 'client-node' ? node : undefined };
}
