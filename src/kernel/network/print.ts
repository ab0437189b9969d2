// Prints routing as `ip` and `bridge` do, from parsed fields alone. The parsers read all of it back.
import { type Cidr, formatCidr, withoutHostPrefix } from '../../base/net/address.ts';
import type { Device, ForwardingEntry, KernelRoute, Neighbour, NextHop, RoutingRule } from './types.ts';

type Word = string | number | false | undefined;

export const joinWords = (...words: Word[]): string =>
  words.filter((word) => word !== undefined && word !== false && word !== '').join(' ');

/** `name value`, or nothing without a value. */
export const option = (name: string, value: Word | null): string =>
  value === undefined || value === null || value === false ? '' : `${name} ${value}`;

export function printRange(range: Cidr): string {
  return withoutHostPrefix(formatCidr(range));
}

function printNextHop({ gateway, device, onlink }: NextHop): string {
  return joinWords(option('via', gateway), option('dev', device), onlink && 'onlink');
}

export function printRoute(route: Omit<KernelRoute, 'text'>): string {
  const { destination, nextHops } = route;
  const isDefault = destination.prefix === 0;
  return joinWords(
    route.type !== 'unicast' && route.type,
    isDefault ? 'default' : printRange(destination),
    nextHops.length === 1 && printNextHop(nextHops[0] as NextHop),
    option('table', route.table !== 'main' && route.table),
    option('src', route.preferredSource),
    option('metric', route.metric || undefined),
    option('mtu', route.mtu),
    isDefault && destination.family === 'IPv6' && 'pref medium',
    ...(nextHops.length > 1 ? nextHops.map((hop) => `nexthop ${printNextHop(hop)}`) : []),
  );
}

export function printRoutingRule(rule: RoutingRule): string {
  const hex = (value: number): string => `0x${value.toString(16)}`;
  const range = (cidr: Cidr | undefined): string | undefined => cidr && printRange(cidr);
  const words = joinWords(
    rule.inverted && 'not',
    // The family must show even in a rule that names no address.
    `from ${range(rule.from) ?? (rule.family === 'IPv6' ? '::/0' : '0.0.0.0/0')}`,
    option('to', range(rule.to)),
    option('fwmark', rule.mark && `${hex(rule.mark.value)}/${hex(rule.mark.mask)}`),
    option('iif', rule.inDevice),
    rule.otherSelector && '[other selectors]',
    rule.action,
    rule.action === 'lookup' ? rule.table : rule.target,
    option('suppress_prefixlength', rule.suppressPrefix),
  );
  return `${rule.priority}:\t${words}`;
}

export function printDevice(device: Device, index: number): string {
  const { vxlan, up } = device;
  const flags = [up && device.carrier === false && 'NO-CARRIER', device.promiscuous && 'PROMISC', up && 'UP'];
  const settings = joinWords(
    vxlan?.external && 'external',
    option('id', vxlan?.id),
    option('remote', vxlan?.remote),
    option('local', vxlan?.local),
    option('dev', vxlan?.device),
    option('dstport', vxlan?.port),
    vxlan?.learning === false && 'nolearning',
  );
  const heading = `${index + 1}: ${device.name}: <${flags.filter(Boolean).join(',')}>`;
  return [
    joinWords(heading, option('mtu', device.mtu), option('master', device.master)),
    `    ${device.mac ? `link/ether ${device.mac}` : 'link/none'}`,
    device.kind && `    ${joinWords(device.kind, settings)}`,
    device.hairpin !== undefined && `    bridge_slave hairpin ${device.hairpin ? 'on' : 'off'}`,
  ]
    .filter(Boolean)
    .join('\n');
}

export function printNeighbour({ ip, device, mac, state }: Neighbour): string {
  return joinWords(ip, 'dev', device, option('lladdr', mac), state);
}

export function printForwardingEntry({ mac, device, remote, port, id }: ForwardingEntry): string {
  return joinWords(mac, 'dev', device, option('dst', remote), option('port', port), option('vni', id));
}
