// On which addresses node ports answer. Answering on none is never inferred: that is a fault, whatever its cause.

import { FAMILIES, type Family, familyOf, isLinkLocalV6, isLoopback } from '../../../base/net/address.ts';
import { groupBy } from '../../../base/util.ts';
import { IPVS_DEVICE } from '../../../kernel/ipvs/device.ts';
import type { Ruleset } from '../../../kernel/types.ts';
import { interfaceAddressesOf, reportedAddressesOf } from '../../../model/nodes.ts';
import type { Node } from '../../../model/objects.ts';
import type { Settings } from '../config/config.ts';
import type { ProxyMode } from '../config/types.ts';
import { LOOPBACK_GATE } from '../plan/behaviour.ts';
import { LOOPBACK } from '../render/iptables/spelling.ts';
import { LOOPBACK_MAP, loopbackRejectChain } from '../render/nftables/loopback.ts';
import { hasAlphaLayout } from './release.ts';
import { chainRules, proxyIptables, proxyTable } from './votes.ts';

/** Undefined when the rules do not tell. */
type Selected = string[] | 'all' | undefined;

export const EVERYTHING = { IPv4: '0.0.0.0/0', IPv6: '::/0' };

function nodePortJumps(ruleset: Ruleset, family: Family): string[] {
  return chainRules(proxyIptables(ruleset, family), 'nat', 'KUBE-SERVICES').filter((rule) =>
    rule.endsWith('-j KUBE-NODEPORTS'),
  );
}

function hostIps({ addresses }: Ruleset, family: Family): string[] {
  return interfaceAddressesOf({ addresses }).filter((ip) => familyOf(ip) === family);
}

function selectedInIptables(ruleset: Ruleset, family: Family): Selected {
  const jumps = nodePortJumps(ruleset, family);
  if (jumps.some((rule) => rule.includes('--dst-type LOCAL'))) return 'all';
  return jumps.flatMap((rule) => /^-d ([^\s/]+)/.exec(rule)?.[1] ?? []);
}

function selectedInNftables(ruleset: Ruleset, family: Family): Selected {
  const table = proxyTable(ruleset, family);
  const set = table?.sets.get('nodeport-ips');
  const servesAll = table?.chains.get('services')?.rules.some((rule) => rule.startsWith('fib daddr type local'));
  return servesAll || (table && !set) ? 'all' : set && [...set.elements.keys()];
}

/**
 * A `nodePortAddresses` range can include Services' addresses. Each then has a virtual server for every port that
 * `nodeIp` has one for.
 */
function serviceIpsWithNodePorts({ addresses, virtualServers }: Ruleset, nodeIp: string): string[] {
  const keys = new Set(virtualServers.map(({ ip, protocol, port }) => `${ip} ${protocol} ${port}`));
  const nodePorts = virtualServers.filter(({ ip }) => ip === nodeIp);
  return addresses
    .filter(({ ip, device }) => device === IPVS_DEVICE && familyOf(ip) === familyOf(nodeIp))
    .map(({ ip }) => ip)
    .filter((ip) => nodePorts.every(({ protocol, port }) => keys.has(`${ip} ${protocol} ${port}`)));
}

/** An address counts when it has at least half as many virtual servers as the one with most. */
function selectedInIpvs(ruleset: Ruleset, family: Family): Selected {
  const eligible = new Set(hostIps(ruleset, family).filter((ip) => !isLoopback(ip) && !isLinkLocalV6(ip)));
  const servers = [
    ...groupBy(
      ruleset.virtualServers.filter(({ ip }) => eligible.has(ip)),
      ({ ip }) => ip,
    ),
  ];
  const most = servers.reduce((count, [, same]) => Math.max(count, same.length), 0);
  const selected = servers.filter(([, same]) => same.length * 2 >= most).map(([ip]) => ip);
  const serviceIps = selected[0] === undefined ? [] : serviceIpsWithNodePorts(ruleset, selected[0]);
  return selected.length === eligible.size && serviceIps.length === 0 ? 'all' : [...selected, ...serviceIps];
}

const SELECTED = { iptables: selectedInIptables, ipvs: selectedInIpvs, nftables: selectedInNftables };

function primaryIp(node: Node | undefined, family: Family): string | undefined {
  return reportedAddressesOf(node).find((ip) => familyOf(ip) === family);
}

export function rangesOf(selected: string[] | 'all', family: Family): string[] {
  return selected === 'all' ? [EVERYTHING[family]] : selected.map((ip) => `${ip}/${family === 'IPv4' ? 32 : 128}`);
}

/** Ports that the user-space loopback proxy serves have no reject chain. */
function showsLoopbackProxy(ruleset: Ruleset, family: Family): boolean {
  const table = proxyTable(ruleset, family);
  return table?.sets.has(LOOPBACK_MAP) === true && !table.chains.has(loopbackRejectChain('tcp'));
}

export function inferNodePorts(ruleset: Ruleset, mode: ProxyMode, node: Node | undefined): Settings {
  const isAlpha = mode === 'nftables' && hasAlphaLayout(ruleset);
  const choices = FAMILIES.map((family) => {
    const primary = primaryIp(node, family);
    const usual = mode === 'nftables' && !isAlpha ? [primary ?? []].flat() : 'all';
    const known = new Set(ruleset.addresses.filter(({ ip }) => familyOf(ip) === family).map(({ ip }) => ip));
    const found = SELECTED[mode](ruleset, family);
    const real = Array.isArray(found) ? found.filter((ip) => known.size === 0 || known.has(ip)) : found;
    const selected = real?.length ? real : usual;
    const loopback = mode === 'nftables' && showsLoopbackProxy(ruleset, family) ? [LOOPBACK[family]] : [];
    const isUsual = loopback.length === 0 && String(selected) === String(usual);
    return { ranges: [...rangesOf(selected, family), ...loopback], isUsual };
  });
  const skipsLoopback = nodePortJumps(ruleset, 'IPv4').some((rule) => rule.startsWith('! -d 127.'));
  const hasLoopbackMap = FAMILIES.some((family) => proxyTable(ruleset, family)?.sets.has(LOOPBACK_MAP));
  return {
    nodePortAddresses:
      !isAlpha && choices.every(({ isUsual }) => isUsual) ? [] : choices.flatMap(({ ranges }) => ranges),
    localhostNodePorts: !(mode === 'iptables' && skipsLoopback),
    featureGates: hasLoopbackMap ? { [LOOPBACK_GATE]: true } : undefined,
  };
}
