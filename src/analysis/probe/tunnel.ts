// What a firewall between two nodes must let through.
import type { NodeNetwork } from '../../kernel/network/types.ts';
import type { Node } from '../../model/objects.ts';

export interface Tunnel {
  name: string;
  /** In a firewall's words: `UDP port 8472`. */
  traffic: string;
  /** Bytes that it adds to a packet, over IPv4. */
  overhead: number;
}

const vxlan = (name: string, port: number): Tunnel => ({ name, traffic: `UDP port ${port}`, overhead: 50 });
const ipip = (name: string): Tunnel => ({ name, traffic: 'IP protocol 4 (IP-in-IP)', overhead: 20 });
const wireguard = (name: string, port: number): Tunnel => ({ name, traffic: `UDP port ${port}`, overhead: 60 });
const geneve = (name: string): Tunnel => ({ name, traffic: 'UDP port 6081', overhead: 50 });

/** A port can be read only with `ip`. These are the ports that each network plugin uses unless it is told otherwise. */
const CUSTOMARY: [device: RegExp, tunnel: (name: string) => Tunnel][] = [
  [/^(flannel(-v6)?\.\d+|cilium_vxlan)$/, (name) => vxlan(name, 8472)],
  [/^(vxlan(-v6)?\.calico|vxlan_sys_4789)$/, (name) => vxlan(name, 4789)],
  [/^(cilium_geneve|genev_sys_6081)$/, geneve],
  [/^(wireguard\.cali|flannel-wg)$/, (name) => wireguard(name, 51820)],
  [/^cilium_wg0$/, (name) => wireguard(name, 51871)],
  [/^(tunl0|flannel\.ipip)$/, ipip],
];

/** Of several, the one that routes use. The kernel makes `tunl0` whether or not anything does. */
export function tunnelOf(network: NodeNetwork | undefined): Tunnel | undefined {
  const routed = new Set(network?.routes.flatMap(({ nextHops }) => nextHops.map(({ device }) => device)));
  return [...(network?.devices.values() ?? [])]
    .filter(({ name, up }) => up && (routed.has(name) || /^cilium_|_sys_/.test(name)))
    .sort((left, right) => Number(left.name.includes('v6')) - Number(right.name.includes('v6')))
    .flatMap(({ name, vxlan: settings }) =>
      settings?.port ? vxlan(name, settings.port) : (CUSTOMARY.find(([device]) => device.test(name))?.[1](name) ?? []),
    )[0];
}

/** For a node that was not read. */
export function announcedTunnel(node: Node | undefined): Tunnel | undefined {
  const annotations = node?.metadata.annotations ?? {};
  if (annotations['flannel.alpha.coreos.com/backend-type'] === 'vxlan') return vxlan('flannel.1', 8472);
  if (annotations['projectcalico.org/IPv4VXLANTunnelAddr']) return vxlan('vxlan.calico', 4789);
  return annotations['projectcalico.org/IPv4IPIPTunnelAddr'] ? ipip('tunl0') : undefined;
}
