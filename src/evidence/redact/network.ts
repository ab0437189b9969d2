// Routing with its names and addresses replaced. Each field is named, so that a new one is left out until it is added here.
import { type Cidr, formatCidr, parseCidr } from '../../base/net/address.ts';
import type { Device, ForwardingEntry, KernelRoute, Neighbour, RoutingRule } from '../../kernel/network/types.ts';
import type { Names } from './names.ts';

const range = (cidr: Cidr, { addresses }: Names): Cidr => parseCidr(addresses.inText(formatCidr(cidr))) as Cidr;
const ip = (text: string | undefined, { addresses }: Names): string | undefined => text && addresses.ip(text);
const mac = (text: string | undefined, { addresses }: Names): string | undefined => text && addresses.mac(text);
const device = (name: string | undefined, names: Names): string | undefined => name && names.device(name);
const table = (name: string, names: Names): string =>
  /^(main|local|default|\d+)$/.test(name) ? name : names.name(name);

export function redactRoute(route: KernelRoute, names: Names): KernelRoute {
  const { type, metric, mtu } = route;
  return {
    type,
    metric,
    mtu,
    destination: range(route.destination, names),
    table: table(route.table, names),
    nextHops: route.nextHops.map((hop) => ({
      device: device(hop.device, names),
      gateway: ip(hop.gateway, names),
      onlink: hop.onlink,
    })),
    preferredSource: ip(route.preferredSource, names),
    text: '',
  };
}

export function redactRoutingRule(rule: RoutingRule, names: Names): RoutingRule {
  const { family, priority, inverted, mark, otherSelector, action, target, suppressPrefix } = rule;
  return {
    ...{ family, priority, inverted, mark, otherSelector, action, target, suppressPrefix },
    from: rule.from && range(rule.from, names),
    to: rule.to && range(rule.to, names),
    inDevice: device(rule.inDevice, names),
    table: rule.table && table(rule.table, names),
    text: '',
  };
}

export function redactDevice(link: Device, names: Names): Device {
  const { kind, up, carrier, mtu, hairpin, promiscuous, vxlan } = link;
  return {
    ...{ kind, up, carrier, mtu, hairpin, promiscuous },
    name: names.device(link.name),
    mac: mac(link.mac, names),
    master: device(link.master, names),
    vxlan: vxlan && {
      ...{ id: vxlan.id, port: vxlan.port, learning: vxlan.learning, external: vxlan.external },
      local: ip(vxlan.local, names),
      remote: ip(vxlan.remote, names),
      device: device(vxlan.device, names),
    },
  };
}

export function redactNeighbour(entry: Neighbour, names: Names): Neighbour {
  return {
    ip: names.addresses.ip(entry.ip),
    device: names.device(entry.device),
    mac: mac(entry.mac, names),
    state: entry.state,
  };
}

export function redactEntry(entry: ForwardingEntry, names: Names): ForwardingEntry {
  const { id, port } = entry;
  return {
    id,
    port,
    mac: names.addresses.mac(entry.mac),
    device: names.device(entry.device),
    remote: ip(entry.remote, names),
  };
}
