// Other programs use IPVS too, and a virtual server does not say who made it.
import { cidrContains } from '../../../base/net/address.ts';
import { isUsualNodePort } from '../../../model/nodes.ts';
import type { FrontendAddress } from '../../traffic/clients.ts';
import type { NodeDataplane } from '../../traffic/dataplane.ts';

/** Nothing ties the server at this address to kube-proxy: no bound address, no ipset, no range of Services or node ports. */
export function isForeignServer(
  { context: { cluster, state }, expectation, proxyOnly }: NodeDataplane,
  frontendAddress: FrontendAddress,
): boolean {
  const { ip, port, protocol } = frontendAddress;
  if (state.gaps.addresses || expectation.actual.addresses.some((bound) => bound.ip === ip)) return false;
  if (cluster.index.serviceRanges.some((range) => cidrContains(range, ip))) return false;
  const isLocal = proxyOnly.host.isLocal(ip);
  if (isLocal && isUsualNodePort(port)) return false;
  const member = `${ip},${protocol.toLowerCase()}:${port}`;
  return ![...expectation.actual.ipsets].some(
    ([name, { members }]) =>
      members.has(member) || (isLocal && name.endsWith(`NODE-PORT-${protocol}`) && members.has(String(port))),
  );
}
