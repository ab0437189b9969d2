// Pieces of rules, spelled and ordered as iptables-save prints them. Every match ends in a space.
import { type Family, familyOf } from '../../../../base/net/address.ts';
import type { PodTraffic, ProxiedPort } from '../../plan/types.ts';

export const MARK = '-j KUBE-MARK-MASQ';
export const FROM_NODE = '-m addrtype --src-type LOCAL ';
export const LOOPBACK: Record<Family, string> = { IPv4: '127.0.0.0/8', IPv6: '::1/128' };
export const REJECT: Record<Family, string> = {
  IPv4: '-j REJECT --reject-with icmp-port-unreachable',
  IPv6: '-j REJECT --reject-with icmp6-port-unreachable',
};

export function host(ip: string): string {
  return familyOf(ip) === 'IPv4' ? `${ip}/32` : `${ip}/128`;
}

export function comment(text: string): string {
  return `-m comment --comment "${text}" `;
}

/** A range of every address is not printed. */
export function source(cidr: string): string {
  return cidr.endsWith('/0') ? '' : `-s ${cidr} `;
}

export function fromPods(pods: PodTraffic): string {
  return 'cidr' in pods ? source(pods.cidr) : `-i ${pods.device}${pods.prefix ? '+' : ''} `;
}

/** A destination goes after a source and before an interface. */
export function notFromPods(pods: PodTraffic, destination = ''): string {
  return 'cidr' in pods ? `! -s ${pods.cidr} ${destination}` : `${destination}! ${fromPods(pods)}`;
}

export function toPort({ protocol }: Pick<ProxiedPort, 'protocol'>, port: number, note: string, also = ''): string {
  const name = protocol.toLowerCase();
  return `-p ${name} ${comment(note)}${also}-m ${name} --dport ${port} `;
}

/** Traffic to one of the port's addresses, except that from `unlessFrom`. */
export function toAddress(port: ProxiedPort, ip: string, note: string, unlessFrom?: PodTraffic): string {
  const destination = `-d ${host(ip)} `;
  return (unlessFrom ? notFromPods(unlessFrom, destination) : destination) + toPort(port, port.port, note);
}

export function recent(action: string, name: string, family: Family): string {
  const mask = family === 'IPv4' ? '255.255.255.255' : 'ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff';
  return `-m recent ${action} --name ${name} --mask ${mask} --rsource `;
}

const chances: string[] = [];

/** kube-proxy gives ten decimals, and the kernel keeps 31 bits. */
export function oneIn(count: number): string {
  const kept = (): number => Math.round(Number((1 / count).toFixed(10)) * 2 ** 31) / 2 ** 31;
  chances[count] ??= `-m statistic --mode random --probability ${kept().toFixed(11)} `;
  return chances[count];
}

export function counter(name: string): string {
  return `-m nfacct --nfacct-name  ${name} `;
}
