import { isLoopback } from '../../../../base/net/address.ts';
import { rulesetOf } from '../../../../kernel/ruleset.ts';
import type { ServicePortPlan } from '../../plan/types.ts';
import type { NodeSettings, Renderer } from '../types.ts';
import { addPort } from './port.ts';
import { comment, counter, host, LOOPBACK } from './spelling.ts';
import { addMasquerading, hookNat, rulesOfTables, Table, type Tables } from './tables.ts';
import { addXlbPort } from './xlb-port.ts';

const NEW = '-m conntrack --ctstate NEW ';

function addFilterHooks(filter: Table, { behaviour, family, localhostNodePorts }: NodeSettings): void {
  const portals = comment('kubernetes externally-visible service portals');
  filter.hook('KUBE-EXTERNAL-SERVICES', ['INPUT', 'FORWARD'], NEW + portals);
  filter.hook('KUBE-NODEPORTS', ['INPUT'], comment('kubernetes health check service ports'));
  filter.hook('KUBE-SERVICES', ['FORWARD', 'OUTPUT'], NEW + comment('kubernetes service portals'));
  filter.hook('KUBE-FORWARD', ['FORWARD'], comment('kubernetes forwarding rules'));
  if (!behaviour.markDrop) {
    const firewall = comment('kubernetes load balancer firewall');
    filter.hook('KUBE-PROXY-FIREWALL', ['INPUT', 'FORWARD', 'OUTPUT'], NEW + firewall);
  }
  if (!behaviour.localnetDrop) return;
  filter.hook('KUBE-FIREWALL', ['INPUT', 'OUTPUT'], '');
  if (family === 'IPv6' || !localhostNodePorts) return;
  const fromOtherHosts = `! -s ${LOOPBACK.IPv4} -d ${LOOPBACK.IPv4} ${comment('block incoming localnet connections')}`;
  filter.rulesOf('KUBE-FIREWALL').push(`${fromOtherHosts}-m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP`);
}

function nodePortJumps({ behaviour, family, nodePortIps, localhostNodePorts }: NodeSettings): string[] {
  const note = comment('kubernetes service nodeports; NOTE: this must be the last rule in this chain');
  const notLoopback = behaviour.loopbackExclusions && (family === 'IPv6' || !localhostNodePorts);
  if (nodePortIps === 'all') {
    return [`${notLoopback ? `! -d ${LOOPBACK[family]} ` : ''}${note}-m addrtype --dst-type LOCAL -j KUBE-NODEPORTS`];
  }
  return nodePortIps
    .filter((ip) => !(notLoopback && isLoopback(ip)))
    .map((ip) => `-d ${host(ip)} ${note}-j KUBE-NODEPORTS`);
}

function withoutNodePort(plan: ServicePortPlan): ServicePortPlan {
  const frontends = plan.frontends.filter(({ kind }) => kind !== 'node-port');
  return { ...plan, frontends, port: { ...plan.port, nodePort: undefined } };
}

export const renderIptables: Renderer = (plans, settings) => {
  const tables: Tables = { filter: new Table(), nat: new Table() };
  const { filter, nat } = tables;
  const mangle = new Table();
  for (const table of [mangle, filter, nat]) table.rulesOf('KUBE-PROXY-CANARY');
  addFilterHooks(filter, settings);
  hookNat(nat);
  nat.rulesOf('KUBE-NODEPORTS');
  if (settings.dropsInvalid) {
    const counted = settings.nfacct ? counter('ct_state_invalid_dropped_pkts') : '';
    filter.rulesOf('KUBE-FORWARD').push(`-m conntrack --ctstate INVALID ${counted}-j DROP`);
  }
  addMasquerading(tables, settings);
  const add = settings.behaviour.xlbChains ? addXlbPort : addPort;
  const unserved =
    settings.behaviour.nodePortsNeedAddress && settings.nodePortIps !== 'all' && settings.nodePortIps.length === 0;
  for (const plan of plans) add(tables, unserved ? withoutNodePort(plan) : plan, settings);
  for (const jump of nodePortJumps(settings)) nat.rulesOf('KUBE-SERVICES').push(jump);
  return rulesetOf({ iptables: [rulesOfTables(settings.family, { mangle, filter, nat })] });
};
