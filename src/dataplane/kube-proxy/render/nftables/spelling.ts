// Pieces of rules, spelled as `nft list` prints them.
import { formatAddressSet } from '../../../../kernel/nftables/intervals.ts';
import type { NodeSettings } from '../types.ts';

export const PORT_KEY = 'meta l4proto . th dport';

export interface Spelling {
  ip: 'ip' | 'ip6';
  addressType: string;
  bit: string;
  setMark: string;
  /** Marks a packet for masquerading, by a jump or in place. */
  mark: string;
  fromPods: string | undefined;
  notFromPods: string | undefined;
}

export function spellingOf({ family, mark, podTraffic, behaviour }: NodeSettings): Spelling {
  const ip = family === 'IPv4' ? 'ip' : 'ip6';
  const bit = `0x${mark.toString(16).padStart(8, '0')}`;
  const setMark = `meta mark set meta mark | ${bit}`;
  const pods = (operator: string): string | undefined => {
    if (!podTraffic) return undefined;
    if ('cidr' in podTraffic) return `${ip} saddr ${operator}${formatAddressSet([podTraffic.cidr])}`;
    const key = behaviour.interfaceByName ? 'iifname' : 'iif';
    return `${key} ${operator}"${podTraffic.device}${podTraffic.prefix ? '*' : ''}"`;
  };
  return {
    ip,
    addressType: family === 'IPv4' ? 'ipv4_addr' : 'ipv6_addr',
    bit,
    setMark,
    mark: behaviour.inlineEndpoints ? setMark : 'jump mark-for-masquerade',
    fromPods: pods(''),
    notFromPods: pods('!= '),
  };
}
