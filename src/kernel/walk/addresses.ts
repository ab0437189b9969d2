// /proc lists a node's IPv4 addresses without their devices. The routes tell which device has which.
import { cidrContains, familyOf, ipToNumber, isLoopback } from '../../base/net/address.ts';
import type { NodeNetwork } from '../network/types.ts';
import type { InterfaceAddress } from '../types.ts';

/** The addresses of one tunnel's ends are taken to share this many bits. */
const TUNNEL_PREFIX = 16;

export function withDevices(addresses: InterfaceAddress[], network: NodeNetwork | undefined): InterfaceAddress[] {
  if (!network || addresses.every(({ device }) => device !== undefined)) return addresses;
  const hops = network.routes
    .filter(({ table, type, destination }) => table === 'main' && type === 'unicast' && destination.family === 'IPv4')
    .flatMap(({ destination, nextHops }) => nextHops.map((hop) => ({ ...hop, destination })));
  const connected = hops
    .filter(({ gateway, destination: { prefix } }) => gateway === undefined && prefix > 0 && prefix < 32)
    .sort((left, right) => right.destination.prefix - left.destination.prefix);
  const tunnels = new Map(
    hops.flatMap(({ device = '', gateway }) =>
      gateway && network.devices.get(device)?.kind === 'vxlan' ? [[device, gateway]] : [],
    ),
  );
  return addresses.map((address) => {
    const { ip } = address;
    if (address.device !== undefined || familyOf(ip) !== 'IPv4' || isLoopback(ip)) return address;
    // Flannel gives its tunnel the first address of the bridge's subnet.
    const subnet = connected.find(
      ({ destination }) => cidrContains(destination, ip) && destination.first !== ipToNumber(ip),
    );
    if (subnet) return { ip, prefix: subnet.destination.prefix, device: subnet.device };
    const [device] = [...tunnels].find(([, farEnd]) => cidrContains(`${farEnd}/${TUNNEL_PREFIX}`, ip)) ?? [];
    return device ? { ip, prefix: 32, device } : address;
  });
}
