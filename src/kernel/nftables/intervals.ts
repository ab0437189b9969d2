import { type Family, formatCidr, numberToIp, parseCidr } from '../../base/net/address.ts';

interface Interval {
  family: Family;
  first: bigint;
  last: bigint;
}

function parseInterval(text: string): Interval | undefined {
  const [from, to = from] = text.split('-').map(parseCidr);
  return from && to && { family: from.family, first: from.first, last: to.last };
}

function formatInterval({ family, first, last }: Interval): string {
  if (first === last) return numberToIp(first, family);
  const size = last - first + 1n;
  if ((size & (size - 1n)) !== 0n || first % size !== 0n) {
    return `${numberToIp(first, family)}-${numberToIp(last, family)}`;
  }
  return formatCidr({ family, first, last, prefix: (family === 'IPv4' ? 32 : 128) - (size.toString(2).length - 1) });
}

/** Addresses, CIDRs and ranges as nft lists them: sorted, merged, and without braces when one is left. */
export function formatAddressSet(members: string[]): string | undefined {
  const intervals = members.flatMap((member) => parseInterval(member) ?? []);
  if (intervals.length < members.length) return undefined;
  const merged: Interval[] = [];
  for (const interval of intervals.sort((left, right) => Number(left.first - right.first))) {
    const previous = merged.at(-1);
    if (!previous || interval.first > previous.last + 1n) merged.push(interval);
    else if (interval.last > previous.last) previous.last = interval.last;
  }
  const text = merged.map(formatInterval).join(', ');
  return merged.length === 1 ? text : `{ ${text} }`;
}
