import type { InterfaceAddress } from '../types.ts';

/** For `ip -batch`. */
export function printAddress({ ip, device }: InterfaceAddress): string {
  return `address add ${ip}/${ip.includes(':') ? 128 : 32} dev ${device}`;
}
