// Every kind of evidence from a node. Parsing, captures and redaction all follow this table.
import type { EvidenceKind } from '../../model/evidence.ts';
import type { IptablesKind } from '../detect/hint.ts';
import { conntrack, conntrackStats } from './conntrack.ts';
import type { KindDefinition } from './definition.ts';
import { addresses, hostname, listeners, modules, sysctls } from './host.ts';
import { ipvs, ipvsConnections } from './ipvs.ts';
import { fdb, ipCounters, links, neighbours, routes, routingRules } from './network.ts';
import { configz, log, metrics, portProbes } from './proxy.ts';
import { ipset, iptables, nftables } from './rules.ts';
import { podResolver, sockets } from './sockets.ts';

type KindTable = {
  [Kind in EvidenceKind]: Kind extends IptablesKind ? Omit<KindDefinition, 'merge'> : KindDefinition;
};

/** Merged in this order, so a kind can be checked against those above it. */
export const KINDS: KindTable = {
  nftables,
  'iptables-nft': iptables('IPv4', 'nft'),
  'iptables-legacy': iptables('IPv4', 'legacy'),
  'ip6tables-nft': iptables('IPv6', 'nft'),
  'ip6tables-legacy': iptables('IPv6', 'legacy'),
  ipvs,
  'ipvs-connections': ipvsConnections,
  ipset,
  sysctls,
  conntrack,
  'conntrack-stats': conntrackStats,
  addresses,
  routes,
  'routing-rules': routingRules,
  links,
  neighbours,
  fdb,
  'ip-counters': ipCounters,
  modules,
  listeners,
  sockets,
  'pod-resolv-conf': podResolver,
  hostname,
  configz,
  metrics,
  healthz: portProbes('healthz'),
  'health-checks': portProbes('healthChecks'),
  'proxy-log': log('proxyLog', 'kubectl logs KUBE-PROXY-POD'),
  'proxy-log-previous': log('previousProxyLog', 'kubectl logs --previous KUBE-PROXY-POD'),
};
