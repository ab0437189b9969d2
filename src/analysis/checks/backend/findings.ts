// The words and the remedy for backends that do not listen.
import { familyOf, isLoopback } from '../../../base/net/address.ts';
import { formatSocket } from '../../../base/net/socket.ts';
import { counted, listed, unique } from '../../../base/util.ts';
import { formatListening } from '../../../kernel/sockets/text.ts';
import type { ListeningSocket } from '../../../kernel/sockets/types.ts';
import type { Pod, Service, ServicePort } from '../../../model/objects.ts';
import { declaredPorts, isActive } from '../../../model/pods.ts';
import type { ClusterView } from '../../../model/view.ts';
import { backendName, type DialledPort, specOf } from '../../path/service-ports.ts';
import type { PathBackend } from '../../path/types.ts';
import type { Observation, Remedy } from '../../types.ts';
import { firstLines, kubectlStep, patchStep, portText, sliceStep } from '../endpoints/health.ts';
import { editWorkloadStep } from '../workload-steps.ts';
import { accepts, type SocketFault } from './judge.ts';

export interface DeadBackend {
  backend: PathBackend;
  kind: SocketFault;
  sockets: ListeningSocket[];
  isHost: boolean;
}

/** A client's UDP socket looks like a server's, but for its port. */
const FIRST_EPHEMERAL_PORT = 32768;

const declares = (pod: Pod | undefined, port: number): boolean =>
  pod !== undefined && declaredPorts(pod).some(({ containerPort }) => containerPort === port);

/** On the host network, most sockets are other programs'. */
function ownSockets({ backend, sockets, isHost }: DeadBackend): ListeningSocket[] {
  return sockets.filter(
    ({ port, protocol }) =>
      port === backend.port ||
      (isHost ? declares(backend.pod, port) : protocol !== 'UDP' || port < FIRST_EPHEMERAL_PORT),
  );
}

export function deadLine(dead: DeadBackend): string {
  const { backend, isHost } = dead;
  const sockets = listed(unique(ownSockets(dead).map(formatListening)), 6);
  const what = sockets
    ? `listens on ${sockets}`
    : isHost
      ? `has no socket on port ${backend.port}`
      : 'listens on no port';
  return `${backendName(backend)} (${backend.pod ? `${backend.ip}, ` : ''}on ${backend.node}) ${what}`;
}

function declaringLines(cluster: ClusterView, { backends }: DialledPort, { port, pod }: PathBackend): string[] {
  if (!pod) return [];
  const own = new Set(backends.map((backend) => backend.pod?.metadata.name));
  const others = cluster.index.pods
    .inNamespace(pod.metadata.namespace)
    .all.filter((each) => isActive(each) && !own.has(each.metadata.name) && declares(each, port))
    .map(({ metadata }) => metadata.name);
  return [
    ...(declares(pod, port) ? [`Pod ${pod.metadata.name} declares port ${port}, which does not make it listen`] : []),
    ...(others.length > 0 ? [`Pods that declare port ${port} and are not backends: ${listed(others)}`] : []),
  ];
}

/** Those that another port of the Service forwards to are spoken for. */
export function isTargetOf({ spec }: Service, pod: Pod | undefined, port: number, protocol: string): boolean {
  const names = (pod ? declaredPorts(pod) : []).flatMap((each) => (each.containerPort === port && each.name) || []);
  return (spec.ports ?? []).some(
    (each) =>
      (each.protocol ?? 'TCP') === protocol &&
      [port, ...names].includes(each.targetPort === undefined ? each.port : each.targetPort),
  );
}

/** Of the free ports that every backend listens on: the only one, the only declared one, or the Service's own. */
function likelyTargetPort(service: Service, port: ServicePort, dead: DeadBackend[]): number | undefined {
  const { protocol = 'TCP' } = port;
  const [first = [], ...rest] = dead.map((each) =>
    ownSockets(each).flatMap((socket) =>
      socket.protocol === protocol && accepts(socket, each.backend.ip) ? socket.port : [],
    ),
  );
  const pod = dead[0]?.backend.pod;
  const free = unique(first).filter(
    (each) => rest.every((ports) => ports.includes(each)) && !isTargetOf(service, pod, each, protocol),
  );
  const choices = [free, free.filter((each) => declares(pod, each)), free.filter((each) => each === port.port)];
  return choices.find((ports) => ports.length === 1)?.[0];
}

export function portPatchStep(why: string, service: Service, port: ServicePort, field: string, value: unknown): Remedy {
  const path = `/spec/ports/${service.spec.ports?.indexOf(port)}`;
  return patchStep(why, service, [
    { op: 'test', path: `${path}/port`, value: port.port },
    { op: 'add', path: `${path}/${field}`, value },
  ]);
}

function serviceFixes(cluster: ClusterView, dialled: DialledPort, dead: DeadBackend[]): Remedy[] {
  const { service, port } = specOf(cluster, dialled);
  const [{ kind, sockets, backend }] = dead as [DeadBackend];
  if (!service || !port) return [];
  if (!service.spec.selector)
    return [sliceStep({ service }, 'The Service has no selector: check the port in its slices')];
  const protocol = sockets.find((socket) => socket.port === backend.port)?.protocol;
  if (kind === 'wrong-protocol') {
    const isTaken = service.spec.ports?.some(
      (each) => each.port === port.port && (each.protocol ?? 'TCP') === protocol,
    );
    return isTaken ? [] : [portPatchStep(`Forward ${protocol} instead`, service, port, 'protocol', protocol)];
  }
  const likely = kind === 'not-listening' ? likelyTargetPort(service, port, dead) : undefined;
  const why = `Set targetPort to ${likely}, where the Pods listen`;
  return likely === undefined ? [] : [portPatchStep(why, service, port, 'targetPort', likely)];
}

function podSteps({ kind, backend: { pod, ip } }: DeadBackend, othersListen: boolean): Remedy[] {
  if (!pod) return [];
  const { name, namespace, ownerReferences } = pod.metadata;
  const log = kubectlStep(
    "Read the application's log",
    false,
    namespace,
    'logs',
    name,
    '--all-containers',
    '--tail=50',
  );
  if (kind === 'loopback-only' || kind === 'wrong-family') {
    return [editWorkloadStep(`Make the application listen on ${familyOf(ip) === 'IPv4' ? '0.0.0.0' : '::'}`, pod)];
  }
  if (!othersListen) return [log];
  const why = ownerReferences?.length
    ? 'Replace the Pod, then add a readiness probe for the port'
    : 'Delete the Pod to take it out of the Service; nothing will create it again';
  return [kubectlStep(why, true, namespace, 'delete', 'pod', name), log];
}

function faultText({ kind, backend, sockets }: DeadBackend, protocol: string, isOne: boolean): string {
  const { ip, port } = backend;
  const onPort = sockets.filter((socket) => socket.port === port);
  const listen = isOne ? 'listens' : 'listen';
  if (kind === 'not-listening') return `${isOne ? 'does' : 'do'} not listen on port ${port}/${protocol}`;
  if (kind === 'wrong-protocol') return `${listen} on port ${port} with ${onPort[0]?.protocol}, not ${protocol}`;
  if (kind === 'wrong-family')
    return `${isOne ? 'does' : 'do'} not listen on port ${port}/${protocol} over ${familyOf(ip)}`;
  const loopback = onPort.find((socket) => isLoopback(socket.ip)) as ListeningSocket;
  return `${listen} only on loopback (${formatSocket(loopback)})`;
}

/** `dead` all have one kind of fault. `othersListen`: the Service has a backend that does listen on this port. */
export function describeDead(
  cluster: ClusterView,
  dialled: DialledPort,
  dead: DeadBackend[],
  othersListen: boolean,
): Omit<Observation, 'severity'> {
  const [first] = dead as [DeadBackend];
  const { name, service, port, protocol, backends } = dialled;
  const declared = specOf(cluster, dialled).port;
  const isAll = dead.length === backends.length;
  const fault = faultText(first, protocol, dead.length === 1);
  const share = `, so about ${Math.max(1, Math.round((100 * dead.length) / backends.length))}% of connections are refused`;
  const some = `${dead.length} of ${counted(backends.length, 'ready backend')} of ${name} ${fault}`;
  const who = dead.length === 1 ? backendName(first.backend) : `All ${dead.length} backends`;
  const all = service ? `${who} of ${name} ${fault}` : `${who} ${fault}`;
  const code = first.kind === 'not-listening' && othersListen ? 'some-not-listening' : first.kind;
  return {
    code: `backend-${code}`,
    cause: `${name} ${port?.name ?? ''} ${protocol}`,
    services: service ? [service] : [],
    ports: port && [port],
    summary: isAll ? all : othersListen ? some + share : `${some}; the others were not checked`,
    evidence: [
      ...(declared
        ? [`port ${portText(declared)} of ${name} has targetPort ${declared.targetPort ?? declared.port}`]
        : []),
      ...firstLines(dead, deadLine),
      ...(first.kind === 'not-listening' ? declaringLines(cluster, dialled, first.backend) : []),
    ],
    next: [...(othersListen ? [] : serviceFixes(cluster, dialled, dead)), ...podSteps(first, othersListen)],
  };
}
