// What `rules` prints: a node's expected rules, in one part for each tool and family.

import type { ProxyMode } from '../../dataplane/kube-proxy/config/types.ts';
import { printAddress } from '../../kernel/host/print.ts';
import { printIpsets } from '../../kernel/ipset/print.ts';
import { printIptables } from '../../kernel/iptables/print.ts';
import { printVirtualServers } from '../../kernel/ipvs/print.ts';
import { printNftTable } from '../../kernel/nftables/print.ts';
import type { Ruleset } from '../../kernel/types.ts';

/** In the order in which they can be loaded, with the command that loads each. */
const LOADERS = {
  ipset: 'ipset restore',
  iptables: 'iptables-restore --noflush',
  ip6tables: 'ip6tables-restore --noflush',
  nftables: 'nft -f -',
  ipvs: 'ipvsadm -R',
  addresses: 'ip -batch -',
};

export type PartName = keyof typeof LOADERS;
export const PART_NAMES = Object.keys(LOADERS) as PartName[];

export interface RulesPart {
  name: PartName;
  /** The command that takes the lines on its standard input. */
  loadWith: string;
  lines: string[];
}

export interface RulesReport {
  schemaVersion: 1;
  node: string;
  mode: ProxyMode;
  version: string;
  configSource: string;
  parts: RulesPart[];
}

export function partsOf({ iptables, nftables, virtualServers, ipsets, addresses }: Ruleset): RulesPart[] {
  const lines: Record<PartName, string[]> = {
    ipset: printIpsets(ipsets),
    iptables: iptables.filter(({ family }) => family === 'IPv4').flatMap(printIptables),
    ip6tables: iptables.filter(({ family }) => family === 'IPv6').flatMap(printIptables),
    nftables: nftables.flatMap(printNftTable),
    ipvs: printVirtualServers(virtualServers),
    addresses: addresses.map(printAddress),
  };
  return PART_NAMES.flatMap((name) =>
    lines[name].length > 0 ? { name, loadWith: LOADERS[name], lines: lines[name] } : [],
  );
}
