// The names that kube-proxy gives its chains and sets.
import * as crypto from 'node:crypto';
import { memoize } from '../../../base/util.ts';
import type { ProxyMode } from '../config/types.ts';
import type { Backend, ProxiedPort } from '../plan/types.ts';

const BASE32 = 'ABCDEFGHIJKLMNOPQRSTUVWXYZ234567';
const MAX_NFT_NAME_LENGTH = 240;

// The one-shot call is several times faster, and came with Node 20.12.
const sha256 = (text: string): string =>
  crypto.hash?.('sha256', text, 'binary') ?? crypto.createHash('sha256').update(text).digest('binary');

export function hashOf(text: string, length: number): string {
  const digest = sha256(text);
  const letters = new Array<number>(length);
  for (let index = 0; index < length; index++) {
    const bit = index * 5;
    const pair = (digest.charCodeAt(bit >> 3) << 8) | digest.charCodeAt((bit >> 3) + 1);
    letters[index] = BASE32.charCodeAt((pair >> (11 - (bit & 7))) & 31);
  }
  return String.fromCharCode(...letters);
}

/** What follows the prefix in the names of a port's chains. */
export interface PortNames {
  port: string;
  endpoint(backend: Backend): string;
}

function portNames(port: string, nameOf: (backend: Backend) => string): PortNames {
  const known = new Map<Backend, string>();
  return {
    port,
    endpoint(backend) {
      const name = known.get(backend) ?? nameOf(backend);
      known.set(backend, name);
      return name;
    },
  };
}

export const iptablesNames = memoize(({ label, protocol }: ProxiedPort): PortNames => {
  const base = label + protocol.toLowerCase();
  return portNames(hashOf(base, 16), ({ address }) => hashOf(base + address, 16));
});

export function nftName(base: string): string {
  const name = `${hashOf(base, 8)}-${base}`;
  return name.length > MAX_NFT_NAME_LENGTH ? `${name.slice(0, MAX_NFT_NAME_LENGTH - 3)}...` : name;
}

export const nftablesNames = memoize(({ service, protocol, name }: ProxiedPort): PortNames => {
  const base = `${service}/${protocol.toLowerCase()}/${name}`;
  return portNames(nftName(base), ({ ip, port }) => nftName(`${base}__${ip.replaceAll(':', '.')}/${port}`));
});

/** As an extended regular expression. The hash follows it. */
export const PORT_CHAIN_PREFIX = 'KUBE-(SVC|SVL|EXT|XLB|FW|SEP)-';
const PORT_CHAIN = new RegExp(`^${PORT_CHAIN_PREFIX}[A-Z2-7]{16}$`);

const FIXED_CHAINS = new Set(
  [
    'SERVICES',
    'EXTERNAL-SERVICES',
    'NODEPORTS',
    'POSTROUTING',
    'MARK-MASQ',
    'FORWARD',
    'PROXY-FIREWALL',
    'PROXY-CANARY',
    'NODE-PORT',
    'LOAD-BALANCER',
    'SOURCE-RANGES-FIREWALL',
    'IPVS-FILTER',
    'IPVS-OUT-FILTER',
  ].map((name) => `KUBE-${name}`),
);

/** The modes share an iptables backend, and neither removes the filter chains that only the other writes. */
const FILTER_CHAINS_OF_ONE_MODE = {
  iptables: ['KUBE-SERVICES', 'KUBE-EXTERNAL-SERVICES', 'KUBE-NODEPORTS'],
  ipvs: ['KUBE-IPVS-FILTER', 'KUBE-IPVS-OUT-FILTER', 'KUBE-SOURCE-RANGES-FIREWALL'],
};

/** The other mode, and its filter chains that the running mode does not remove. */
export function chainsLeftBeside(mode: ProxyMode): { mode: ProxyMode; chains: string[] } {
  const other = mode === 'ipvs' ? 'iptables' : 'ipvs';
  return { mode: other, chains: FILTER_CHAINS_OF_ONE_MODE[other] };
}

/** Whether kube-proxy has written to this table. It keeps these chains only while it has both a nat and a filter table. */
export function hasProxyChains(table: { chains: Map<string, unknown> }): boolean {
  return ['KUBE-SERVICES', 'KUBE-FORWARD', 'KUBE-PROXY-CANARY'].some((name) => table.chains.has(name));
}

/** An iptables chain of one port or endpoint. */
export function isPortChain(name: string): boolean {
  return PORT_CHAIN.test(name);
}

/** In a large cluster kube-proxy leaves out the comments of the rules in, and into, an endpoint's chain. */
export function mayLackComment(chain: string, rule: string): boolean {
  return chain.startsWith('KUBE-SEP-') || rule.includes('KUBE-SEP-');
}

/** An iptables chain that kube-proxy alone writes, in some mode and release. KUBE-FIREWALL is kubelet's too. */
export function isProxyChain(name: string): boolean {
  return isPortChain(name) || FIXED_CHAINS.has(name);
}
