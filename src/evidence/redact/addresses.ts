// Replaces addresses so that any two share exactly as many leading bits afterwards as before. Every CIDR then holds
// the same addresses as it did.
import { createHmac } from 'node:crypto';
import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { formatCidr, ipToNumber, parseCidr } from '../../base/net/address.ts';

/** These mean the same everywhere, and rules treat them specially. */
const KEPT_WHOLE = ['0.0.0.0/8', '127.0.0.0/8', '169.254.0.0/16', '224.0.0.0/3', '::/127', 'ff00::/8'];
/** An address stays within these. */
const KEPT_PREFIXES = ['10.0.0.0/8', '172.16.0.0/12', '192.168.0.0/16', 'fd00::/8', 'fe80::/64'];
/** kube-proxy adds a virtual server here to see whether IPVS works. */
const IPVS_PROBE = '198.51.100.0';

const RANGES = [...KEPT_WHOLE, ...KEPT_PREFIXES].map((text) => {
  const [address, prefix] = ipaddr.parseCIDR(text);
  return { bytes: address.toByteArray(), prefix, whole: KEPT_WHOLE.includes(text) };
});

const IPV4 = '(?<!\\d\\.?)\\d{1,3}(?:\\.\\d{1,3}){3}(?!\\.?\\d)';
const IPV6 = '(?<![\\w.](?<!\\\\[nt]))[\\da-fA-F]{0,4}(?::[\\da-fA-F]{0,4}){2,7}(?!\\w|\\.\\d)';
export const ADDRESS = `(?:${IPV4}|${IPV6})(?:/\\d{1,3}(?!\\d))?`;
const ADDRESSES = new RegExp(ADDRESS, 'g');
const MAC = /^([\da-f]{2}:){5}[\da-f]{2}$/i;

/** How many leading bits must stay, so that no address enters or leaves a kept range. */
function fixedBits(bytes: number[]): number {
  let fixed = 0;
  for (const range of RANGES) {
    if (range.bytes.length !== bytes.length) continue;
    const at = bytes.findIndex((byte, index) => byte !== range.bytes[index]);
    const shared =
      at < 0 ? Number.POSITIVE_INFINITY : at * 8 + Math.clz32((bytes[at] as number) ^ (range.bytes[at] as number)) - 24;
    if (shared >= range.prefix && range.whole) return bytes.length * 8;
    fixed = Math.max(fixed, Math.min(shared + 1, range.prefix));
  }
  return fixed;
}

export class AddressMap {
  readonly #key: Buffer;
  readonly #known = new Map<string, string>();
  readonly #trees = new Map<string, Buffer>();

  constructor(key: Buffer) {
    this.#key = key;
  }

  /** 256 secret bits: one for each prefix of the next byte. */
  #treeAfter(bytes: number[]): Buffer {
    const path = bytes.join('.');
    const tree = this.#trees.get(path) ?? createHmac('sha256', this.#key).update(path).digest();
    this.#trees.set(path, tree);
    return tree;
  }

  #scramble(ip: string): string {
    const bytes = ipaddr.parse(ip).toByteArray();
    const fixed = fixedBits(bytes);
    const scrambled = bytes.map((byte, index) => {
      const tree = this.#treeAfter(bytes.slice(0, index));
      let flips = 0;
      for (let bit = 0; bit < 8; bit++) {
        const node = (0x100 | byte) >> (8 - bit);
        const position = index * 8 + bit;
        // The first free bit always flips, so that no address maps to itself.
        const flip = position > fixed ? ((tree[node >> 3] as number) >> (node & 7)) & 1 : Number(position === fixed);
        flips = (flips << 1) | flip;
      }
      return byte ^ flips;
    });
    return ipaddr.fromByteArray(scrambled).toString();
  }

  ip(ip: string): string {
    if (ip === IPVS_PROBE) return ip;
    const scrambled = this.#known.get(ip) ?? this.#scramble(ip);
    this.#known.set(ip, scrambled);
    return scrambled;
  }

  /** Different ones stay different, since a tunnel's entries are compared with its peer's address. */
  mac(mac: string): string {
    const lower = mac.toLowerCase();
    if (/^(00|ee|ff)(:\1){5}$/.test(lower)) return lower;
    const digest = createHmac('sha256', this.#key).update(`mac ${lower}`).digest('hex');
    return `02${digest.slice(0, 10).replace(/../g, ':$&')}`;
  }

  /** One match of `ADDRESS`. Undefined when it only looks like one, as a time of day does. */
  token(text: string): string | undefined {
    const [written = '', length] = text.split('/');
    if (MAC.test(written)) return this.mac(written);
    if (!isIP(written) && written.endsWith(':') && isIP(written.slice(0, -1)))
      return `${this.ip(written.slice(0, -1))}:`;
    const cidr = parseCidr(text);
    const ip = isIP(written) ? written : cidr && written.split('.').map(Number).join('.');
    if (!ip) return undefined;
    if (length === undefined) return this.ip(ip);
    const scrambled = `${this.#scramble(ip)}/${length}`;
    const isNetwork = cidr?.first === ipToNumber(ip);
    return isNetwork ? formatCidr(parseCidr(scrambled) ?? cidr) : scrambled;
  }

  inText(text: string): string {
    return text.replace(ADDRESSES, (found) => this.token(found) ?? found);
  }
}

/** nft merges neighbouring CIDRs into `first-last`. Once scrambled they are neighbours no longer. */
export function cidrsOfRange(text: string): string[] {
  const [from, to] = text.split('-').map(parseCidr);
  if (!from || !to) return [text];
  const bits = from.family === 'IPv4' ? 32 : 128;
  const cidrs: string[] = [];
  for (let first = from.first; first <= to.last; ) {
    let prefix = bits;
    let size = 1n;
    while (prefix > 0 && first % (size * 2n) === 0n && first + size * 2n - 1n <= to.last)
      [prefix, size] = [prefix - 1, size * 2n];
    cidrs.push(formatCidr({ ...from, first, prefix }));
    first += size;
  }
  return cidrs;
}
