// What one reading of a node shows of one Service: its rules, its flows, and a packet's way.
import { frontendFinder } from '../../analysis/checks/conntrack/frontends.ts';
import { traceTarget } from '../../analysis/trace/index.ts';
import type { NodeContext } from '../../analysis/types.ts';
import { DoctorError } from '../../base/errors.ts';
import { familyOf } from '../../base/net/address.ts';
import { formatSocket, type Protocol, type SocketAddress } from '../../base/net/socket.ts';
import { counted } from '../../base/util.ts';
import { expectationOf } from '../../dataplane/kube-proxy/expect/index.ts';
import { servicePortsOf } from '../../dataplane/kube-proxy/plan/ports.ts';
import type { ProxiedPort } from '../../dataplane/kube-proxy/plan/types.ts';
import { plainText, type Terminal, wrapText } from '../output/terminal.ts';
import { renderTrace } from '../output/trace.ts';
import type { CellEvidence, FlowRow } from './cell-rows.ts';
import { WHOLE } from './grid.ts';
import { rulePairs } from './rule-pairs.ts';

function portsOf({ cluster }: NodeContext, service: string): ProxiedPort[] {
  const state = cluster.services.get(service);
  return state ? servicePortsOf(state) : [];
}

function rulesOf(context: NodeContext, service: string): ReturnType<CellEvidence['rules']> {
  const { replacement } = context.profile;
  if (replacement) return { remark: `${replacement} replaces kube-proxy on this node.`, pairs: [] };
  const { gap } = expectationOf(context);
  // Beside a dump that is not whole, every rule would look missing.
  if (gap) return { remark: `The rules could not be compared: ${gap.reason}`, pairs: [] };
  const pairs = rulePairs(context, service);
  return { remark: pairs.length === 0 ? 'No rule is expected for it, and none was found.' : undefined, pairs };
}

function standingOf(port: ProxiedPort, destination: SocketAddress, backend: SocketAddress): string {
  const endpoint = port.endpoints.find(({ address }) => address === formatSocket(backend));
  if (!endpoint) return formatSocket(backend) === formatSocket(destination) ? 'not translated' : 'not an endpoint';
  return endpoint.ready ? 'ready' : endpoint.terminating ? 'terminating' : 'not ready';
}

function flowsOf(context: NodeContext, service: string): ReturnType<CellEvidence['flows']> {
  const { flows, ipvsConnections, gaps } = context.state;
  const unread = gaps.conntrack && `Conntrack was not read whole: ${gaps.conntrack.reason}`;
  if (service === WHOLE) {
    return {
      remark: unread ?? `Conntrack holds ${counted(flows.length, 'flow')}. A Service's cell lists its own.`,
      rows: [],
    };
  }
  const ports = portsOf(context, service);
  const { isNodeAddress } = frontendFinder(context);
  const rowOf = (protocol: Protocol, client: SocketAddress, to: SocketAddress, backend: SocketAddress): FlowRow[] => {
    const port = ports.find(
      (each) =>
        each.protocol === protocol &&
        each.frontends.some(
          ({ ip, port }) =>
            port === to.port && (ip ? ip === to.ip : each.family === familyOf(to.ip) && isNodeAddress(to.ip)),
        ),
    );
    if (!port) return [];
    const [source, destination] = [formatSocket(client), `${formatSocket(to)}/${protocol.toLowerCase()}`];
    return [{ source, destination, backend: formatSocket(backend), standing: standingOf(port, to, backend) }];
  };
  const all = [
    ...ipvsConnections.flatMap(({ protocol, client, virtual, real }) => rowOf(protocol, client, virtual, real)),
    ...flows.flatMap(({ protocol, original, reply }) =>
      rowOf(protocol, original.source, original.destination, reply.source),
    ),
  ];
  // IPVS keeps a flow in its own table and in conntrack.
  const rows = [...new Map(all.map((row) => [`${row.source} ${row.destination} ${row.backend}`, row])).values()];
  rows.sort((left, right) => Number(left.standing === 'ready') - Number(right.standing === 'ready'));
  return { remark: unread ?? `${counted(rows.length, 'flow')} to the addresses that it has now.`, rows };
}

function traceOf(context: NodeContext, service: string, terminal: Terminal): string[] {
  const say = (text: string): string[] => wrapText(plainText(text), terminal.width);
  if (service === WHOLE) return say("A trace follows a packet to a Service. Go back, and open a Service's cell.");
  const ports = portsOf(context, service);
  if (ports.length === 0) return say('It has no address that kube-proxy serves, so there is nothing to trace.');
  return ports.flatMap(({ clusterIp: ip, port, protocol, name }) => {
    try {
      const trace = traceTarget(context, [{ text: service, service, portName: name, ip, port, protocol }]);
      return renderTrace(trace, terminal).split('\n');
    } catch (error) {
      if (error instanceof DoctorError) return say(error.message);
      throw error;
    }
  });
}

export function cellEvidence(context: NodeContext, service: string): CellEvidence {
  return {
    rules: () => rulesOf(context, service),
    flows: () => flowsOf(context, service),
    trace: (terminal) => traceOf(context, service, terminal),
  };
}
