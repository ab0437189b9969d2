// A node's addresses and interfaces. Routes are not read, so interfaces are told from addresses and customary names.

import {
  type Cidr,
  cidrContains,
  type Family,
  familyOf,
  isLinkLocalV6,
  isLoopback,
  parseCidr,
} from '../../base/net/address.ts';
import type { SocketAddress } from '../../base/net/socket.ts';
import { unique } from '../../base/util.ts';
import { parseAddressRange } from '../rule.ts';
import type { InterfaceAddress } from '../types.ts';
import type { Address, Link, Sender } from './types.ts';

export interface HostInputs {
  addresses: InterfaceAddress[];
  /** The Node's own, best first. They count as local even when no addresses were read. */
  nodeIps: string[];
  isLocalPod(ip: string): boolean;
}

export interface Host {
  isLocal(ip: string): boolean;
  /** The source address that the node gives its own packets. */
  sourceFor(ip: string): string;
  linkFrom(sender: Sender): Link;
  linkTo(ip: string): Link;
}

const POD_DEVICE = /^(?:cali|lxc|veth|cni|cbr|azv|eni|gke|kube-bridge|weave|antrea-gw|tap)/;
const UPLINK_DEVICE = /^(?:eth|en[ospx]|em\d|bond|wl|tunl|flannel|vxlan|wg|wireguard|tailscale|cilium_(?:vxlan|wg))/;
/** They carry no Service traffic. */
const ASIDE_DEVICE = /^(?:lo$|docker|br-|virbr|podman|lxdbr|lxcbr|kube-ipvs0|kube-dummy|nodelocaldns|dummy)/;

export const LOOPBACK: Link = { names: ['lo'] };

export function addressOf({ ip, port }: SocketAddress): Address {
  return { ip, port, value: parseAddressRange(ip)?.first ?? 0n };
}

function nameFits(pattern: string, name: string): boolean {
  return pattern.endsWith('*') ? name.startsWith(pattern.slice(0, -1)) : pattern === name;
}

/** Undefined when it may or may not be. A packet has no link on the side where it starts or ends. */
export function linkFits(link: Link | undefined, pattern: string): boolean | undefined {
  if (pattern === '*') return true;
  if (!link) return false;
  if ('names' in link) {
    const fitting = link.names.filter((name) => nameFits(pattern, name)).length;
    return fitting === 0 ? false : fitting === link.names.length || undefined;
  }
  const otherRole = link.role === 'pod' ? UPLINK_DEVICE : POD_DEVICE;
  return ASIDE_DEVICE.test(pattern) || otherRole.test(pattern) || link.never.includes(pattern) ? false : undefined;
}

export function hostOf({ addresses, nodeIps, isLocalPod }: HostInputs): Host {
  const local = new Set([...nodeIps, ...addresses.map(({ ip }) => ip)]);
  const subnets = addresses
    .flatMap(({ ip, prefix, device }) => {
      if (device === undefined || ASIDE_DEVICE.test(device) || isLinkLocalV6(ip)) return [];
      return [{ ip, device, cidr: parseCidr(prefix === undefined ? ip : `${ip}/${prefix}`) as Cidr }];
    })
    .sort((left, right) => right.cidr.prefix - left.cidr.prefix);
  const uplinks = unique(subnets.map(({ device }) => device).filter((device) => !POD_DEVICE.test(device)));
  const primary = subnets.filter(({ ip }) => nodeIps.includes(ip)).map(({ device }) => device);
  const anyUplink: Link = uplinks.length > 0 ? { names: uplinks } : { role: 'uplink', never: [] };
  const subnetOf = (ip: string): (typeof subnets)[number] | undefined => {
    const family = familyOf(ip);
    const value = parseAddressRange(ip)?.first ?? 0n;
    return subnets.find(({ cidr }) => cidr.family === family && cidr.first <= value && value <= cidr.last);
  };
  const podLink = (ip: string): Link => {
    const device = subnetOf(ip)?.device;
    return device && !primary.includes(device) && !UPLINK_DEVICE.test(device)
      ? { names: [device] }
      : { role: 'pod', never: uplinks };
  };
  const isLocal = (ip: string): boolean => local.has(ip) || isLoopback(ip);
  const nodeIp = (family: Family): string =>
    [...nodeIps, ...subnets.map(({ ip }) => ip)].find((ip) => familyOf(ip) === family) ??
    (family === 'IPv4' ? '127.0.0.1' : '::1');
  return {
    isLocal,
    sourceFor: (ip) => (isLocal(ip) ? ip : (subnetOf(ip)?.ip ?? nodeIp(familyOf(ip)))),
    linkFrom({ kind, ip = '', device }) {
      if (device !== undefined) return { names: [device] };
      if (kind === 'pod') return podLink(ip);
      const near = subnets.find(({ cidr }) => cidrContains(cidr, ip))?.device;
      if (near) return { names: [near] };
      return primary.length > 0 ? { names: unique(primary) } : anyUplink;
    },
    linkTo(ip) {
      if (isLocal(ip)) return LOOPBACK;
      if (isLocalPod(ip)) return podLink(ip);
      const device = subnetOf(ip)?.device;
      return device ? { names: [device] } : anyUplink;
    },
  };
}
