// Maps findings about nodes and API objects to the hop of a connection that they break.
import { familyOf } from '../../base/net/address.ts';
import { carriageOf } from '../../dataplane/carriers/index.ts';
import type { ProxyProfile } from '../../dataplane/kube-proxy/config/types.ts';
import { areaOf, type FindingCode } from '../catalogue/index.ts';
import type { Area, CheckResult, Observation } from '../types.ts';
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

/**
 * Codes whose hop differs from the default for their area. `undefined`: the code breaks no hop of a client's
 * connection.
 */
const HOP_OF_CODE: Partial<Record<FindingCode, HopKind | undefined>> = {
  // These findings are not specific to this client. The path check follows this client's own packets.
  'rules-dropped': undefined,
  'rules-may-drop': undefined,
  'rules-health-check-filtered': undefined,
  'rules-host-port-duplicate': undefined,
  'rules-host-port-missing': undefined,
  'service-health-check-closed': undefined,
  'service-health-check-wrong': undefined,
  'service-health-check-left-open': undefined,
  'service-load-balancer-pending': undefined,
  'service-load-balancer-family-mismatch': undefined,
  'service-mixed-protocol-refused': undefined,
  'service-no-local-endpoint': 'client-node',
  'service-terminating-endpoints-unused': 'client-node',
  'service-external-ip-is-node': 'client-node',
  'service-node-port-not-served': 'client-node',
  'service-address-unknown': 'client-node',
  'service-port-unknown': 'client-node',
  'service-not-proxied': 'client-node',
  'service-proxy-protocol-bypassed': 'client-node',
};

/** Faults of a node that also stop what arrives for its backends. */
export const BACKEND_NODE_CODES: readonly FindingCode[] = ['host-forwarding-off', 'conntrack-table-full'];

const UNKNOWN_DESTINATION_CODES: readonly FindingCode[] = ['service-address-unknown', 'service-port-unknown'];

function concernsService({ code, cause, services, ports = [] }: Observation, connection: Connection): boolean {
  const { purpose, service, port, frontend, destination } = connection;
  if (UNKNOWN_DESTINATION_CODES.includes(code)) return purpose === 'target' && service === undefined;
  if (code === 'host-forwarding-off') return cause === familyOf(destination.ip) && connection.client.kind !== 'node';
  if (code === 'service-no-local-endpoint' && cause.endsWith('internalTrafficPolicy') !== (frontend === 'cluster-ip')) {
    return false;
  }
  // kube-proxy has no part in a connection to a Pod's own address.
  if (services.length === 0) return frontend !== undefined || areaOf(code) !== 'proxy';
  if (service === undefined || !services.includes(service)) return false;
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
    ({ node = '', pod }) => nodes.includes(node) && !(isForwarded && pod?.spec.hostNetwork),
  )?.node;
}

/** Only an error fails a hop. */
export function hopBrokenBy(observation: Observation, connection: Connection): HopResult | undefined {
  const { code, severity, summary: detail, nodes = [] } = observation;
  if (severity !== 'error') return undefined;
  const result = { connection, observation, detail, state: 'failed' } as const;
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

/** The result of the rules check on the client's node, for a connection that none of its findings breaks. */
export function clientNodeHop(
  connection: Connection,
  profile: ProxyProfile,
  rules: Pick<CheckResult, 'gap' | 'notApplicable'>,
): HopResult[] {
  const { client, frontend, destination } = connection;
  if (!frontend) return [];
  const { protocol } = destination;
  const traffic = { client: client.kind, toClusterIp: frontend === 'cluster-ip', protocol, pod: client.pod };
  const why = carriageOf(profile, traffic)?.words ?? (rules.gap ?? rules.notApplicable)?.reason;
  const detail = why ?? "kube-proxy's rules agree with the Service's endpoints";
  return [{ connection, hop: 'client-node', node: client.node, state: why ? 'not-checked' : 'passed', detail }];
}
