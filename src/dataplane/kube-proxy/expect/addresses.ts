// The node's own addresses, and those of them on which node ports answer.

import {
  canonicalIp,
  cidrContains,
  type Family,
  familyOf,
  isLinkLocalV6,
  isLoopback,
} from '../../../base/net/address.ts';
import { unique } from '../../../base/util.ts';
import { interfaceAddressesOf, reportedAddressesOf } from '../../../model/nodes.ts';
import { hasLoopbackProxy } from '../render/nftables/loopback.ts';
import type { NodeSettings } from '../render/types.ts';
import { backendsInUse } from './actual.ts';
import type { FamilyInputs } from './inputs.ts';
import { familyInputsOf } from './inputs.ts';
import type { ExpectationContext } from './types.ts';

const LOCALHOST: Record<Family, string> = { IPv4: '127.0.0.1', IPv6: '::1' };
const UNSPECIFIED: Record<Family, string> = { IPv4: '0.0.0.0', IPv6: '::' };

/** Its address in this family, as kube-proxy works it out. */
export function nodeIpOf({ node, family, profile, behaviour, dualStack }: FamilyInputs): string | undefined {
  const bound = canonicalIp(profile.config.bindAddress ?? '');
  if (bound && bound !== UNSPECIFIED[familyOf(bound)]) {
    if (familyOf(bound) === family) return bound;
    if (behaviour.nodeIps !== 'both') return UNSPECIFIED[family];
  }
  if (!node) return undefined;
  const listed = reportedAddressesOf(node);
  const own = listed.find((ip) => familyOf(ip) === family);
  if (behaviour.nodeIps === 'both') return own ?? LOCALHOST[family];
  const known = behaviour.nodeIps === 'primary' || !dualStack;
  return known && own !== undefined && own === listed[0] ? own : UNSPECIFIED[family];
}

/** Addresses on which the node's rules serve node ports. */
function nodePortIpsInRules({ found, ports, mode }: FamilyInputs): string[] {
  if (mode === 'nftables') return [...(found.nftables[0]?.sets.get('nodeport-ips')?.elements.keys() ?? [])];
  if (mode === 'iptables') {
    const rules = found.iptables[0]?.tables.get('nat')?.chains.get('KUBE-SERVICES')?.rules ?? [];
    const jumps = rules.filter((rule) => rule.endsWith('-j KUBE-NODEPORTS'));
    return jumps.flatMap((rule) => /^-d ([^\s/]+)/.exec(rule)?.[1] ?? []);
  }
  const nodePorts = new Set(ports.map(({ protocol, nodePort }) => `${protocol} ${nodePort}`));
  const frontends = new Set(ports.flatMap(({ frontends }) => frontends.map(({ ip, port }) => `${ip} ${port}`)));
  return found.virtualServers
    .filter(({ ip, protocol, port }) => nodePorts.has(`${protocol} ${port}`) && !frontends.has(`${ip} ${port}`))
    .map(({ ip }) => ip);
}

/**
 * The addresses on the node's interfaces. If those were not read, the Node's addresses and those in the rules are used.
 */
function interfaceIps(inputs: FamilyInputs): string[] {
  const { state, family, mode } = inputs;
  const listed = state.rules.addresses.filter(({ ip }) => familyOf(ip) === family);
  const inFamily = (ips: string[]): string[] => unique(ips).filter((ip) => familyOf(ip) === family);
  const guessed = (): string[] =>
    inFamily([LOCALHOST[family], ...reportedAddressesOf(inputs.node, ['InternalIP']), ...nodePortIpsInRules(inputs)]);
  if (state.gaps.addresses || state.rules.addresses.length === 0) return guessed();
  if (mode === 'ipvs' && listed.some(({ device }) => !device)) {
    const present = new Set(listed.map(({ ip }) => ip));
    return guessed().filter((ip) => present.has(ip));
  }
  return interfaceAddressesOf({ addresses: listed });
}

/** The CIDRs of `nodePortAddresses` for this family, with keywords and defaults spelled out. */
function nodePortCidrs(inputs: FamilyInputs, nodeIp: string | undefined): string[] | 'all' {
  const { family, mode, behaviour, profile } = inputs;
  const configured = profile.config.nodePortAddresses;
  const primary = nodeIp === undefined ? nodePortIpsInRules(inputs) : isLoopback(nodeIp) ? [] : [nodeIp];
  const cidrs = (configured.length === 0 && mode === 'nftables' ? ['primary'] : configured).flatMap((entry) => {
    if (entry === 'primary') return primary;
    if (entry === 'localhost') return [LOCALHOST[family]];
    if (entry === 'all') return [`${UNSPECIFIED[family]}/0`];
    return familyOf(entry) === family ? [entry] : [];
  });
  if (cidrs.some((cidr) => cidr.endsWith('/0'))) return 'all';
  if (cidrs.length > 0) return cidrs;
  return mode === 'nftables' && behaviour.primaryPerFamily ? primary : 'all';
}

type Addresses = Pick<NodeSettings, 'hostIps' | 'nodePortIps' | 'localhostNodePorts' | 'loopbackProxy'>;

export function nodeAddressSettings(inputs: FamilyInputs, nodeIp: string | undefined): Addresses {
  const { mode, profile, behaviour, found } = inputs;
  const ips = interfaceIps(inputs);
  const cidrs = nodePortCidrs(inputs, nodeIp);
  const selected = (ip: string): boolean => cidrs === 'all' || cidrs.some((cidr) => cidrContains(cidr, ip));
  // A CIDR also selects addresses on kube-ipvs0, starting one sync after they were bound.
  const bound = new Set(found.addresses.map(({ ip }) => ip));
  const serviceIps = mode === 'ipvs' && cidrs !== 'all' ? nodePortIpsInRules(inputs).filter((ip) => bound.has(ip)) : [];
  const coversLoopback = selected(LOCALHOST.IPv4) || (cidrs !== 'all' && cidrs.some(isLoopback));
  return {
    hostIps: ips.filter((ip) => !isLoopback(ip) && !isLinkLocalV6(ip)),
    nodePortIps: cidrs === 'all' ? 'all' : unique([...ips, ...serviceIps]).filter(selected),
    localhostNodePorts: (profile.config.localhostNodePorts || !behaviour.loopbackExclusions) && coversLoopback,
    loopbackProxy: mode === 'nftables' && hasLoopbackProxy(behaviour, profile.config, inputs.family),
  };
}

/** Tells whether kube-proxy translates node ports on one of the node's own addresses, loopback aside. */
export function nodePortTest(context: ExpectationContext): (ip: string) => boolean {
  const served = new Map(
    familyInputsOf(context, backendsInUse(context.state.rules)[0]).map((inputs) => [
      inputs.family,
      nodeAddressSettings(inputs, nodeIpOf(inputs)).nodePortIps,
    ]),
  );
  return (ip) => {
    const ips = served.get(familyOf(ip)) ?? [];
    return !isLoopback(ip) && (ips === 'all' || ips.includes(ip));
  };
}
