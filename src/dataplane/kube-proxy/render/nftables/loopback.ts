// Node ports on loopback, behind a feature gate: kube-proxy serves TCP from user space if asked to, and rejects the rest.
import { type Family, familyOf, isLoopback } from '../../../../base/net/address.ts';
import type { NftTable } from '../../../../kernel/types.ts';
import type { ProxyConfig } from '../../config/types.ts';
import type { Behaviour } from '../../plan/behaviour.ts';
import type { ServicePortPlan } from '../../plan/types.ts';
import type { NodeSettings } from '../types.ts';
import { PORT_KEY } from './spelling.ts';

export const LOOPBACK_MAP = 'localhost-nodeport-reject-ports';
export const loopbackRejectChain = (protocol: string): string => `localhost-nodeport-reject-${protocol}`;

/** A range that merely covers loopback, such as `0.0.0.0/0`, does not start the proxy. */
export function hasLoopbackProxy(behaviour: Behaviour, { nodePortAddresses }: ProxyConfig, family: Family): boolean {
  const namesLoopback = (entry: string): boolean =>
    entry === 'localhost' || (familyOf(entry) === family && isLoopback(entry.replace(/\/.*/, '')));
  return behaviour.loopbackNodePorts && nodePortAddresses.some(namesLoopback);
}

export function addLoopbackRejects({ chains, sets }: NftTable, plans: ServicePortPlan[], settings: NodeSettings): void {
  const rejected = settings.loopbackProxy ? ['udp', 'sctp'] : ['tcp', 'udp', 'sctp'];
  for (const protocol of rejected) {
    chains.set(loopbackRejectChain(protocol), {
      rules: [`counter name "localhost-nodeport-rejected-${protocol}" reject`],
    });
  }
  const elements = new Map<string, string>();
  for (const { port } of plans) {
    const protocol = port.protocol.toLowerCase();
    if (!port.nodePort || !rejected.includes(protocol)) continue;
    elements.set(`${protocol} . ${port.nodePort}`, `goto ${loopbackRejectChain(protocol)}`);
  }
  sets.set(LOOPBACK_MAP, {
    keyType: 'inet_proto . inet_service',
    valueType: 'verdict',
    comment: 'localhost NodePorts rejected by kube-proxy',
    flags: [],
    elements,
  });
  const toLoopback = settings.family === 'IPv4' ? 'ip daddr 127.0.0.0/8' : 'ip6 daddr ::1';
  chains.get('nodeport-endpoints-check')?.rules.push(`${toLoopback} ${PORT_KEY} vmap @${LOOPBACK_MAP}`);
}
