import type { IpSet } from '../types.ts';

export function printIpsetType({ type, family }: IpSet): string {
  return type === 'bitmap:port' ? `${type} range 0-65535` : `${type} family ${family === 'IPv6' ? 'inet6' : 'inet'}`;
}

/** For `ipset restore`. */
export function printIpsets(sets: Map<string, IpSet>): string[] {
  return [...sets].flatMap(([name, set]) => [
    `create ${name} ${printIpsetType(set)}`,
    ...Array.from(set.members, (member) => `add ${name} ${member}`),
  ]);
}
