// The network agents that can balance Service traffic, and what each leaves on a node.
import type { Ruleset } from '../../kernel/types.ts';
import type { ConfigMap, Labels, Pod } from '../../model/objects.ts';
import type { Carrier } from './types.ts';

/** Whether a setting makes the agent replace kube-proxy. `on` is undefined when the agent decides at start-up. */
export interface Takeover {
  on: boolean | undefined;
  line: string;
}

export interface Agent {
  name: string;
  /** Its DaemonSet's names, which its pods carry in their own name or in a label. */
  daemonSets: string[];
  /** Devices and iptables chains that it makes on every node that it runs on. */
  devices?: string[];
  chains?: string[];
  /** For an agent that mostly runs beside kube-proxy: what it makes only when it serves Services. */
  servingSign?(rules: Ruleset): string | undefined;
  configMap?: string;
  takeover?(data: Labels): Takeover;
  /** A node with this label set to `true` has taken over, whatever the ConfigMap says. */
  migrationLabel?: string;
  /** What it balances even beside kube-proxy. */
  alwaysTakes?: Carrier['takes'];
  datapath?: Carrier['datapath'];
  /** The container in its pod, and the command that lists what it balances. */
  inspect: [container: string, ...command: string[]];
}

export function deviceSign({ addresses }: Ruleset, names: string[] = []): string | undefined {
  const found = addresses.find(({ device = '' }) => names.includes(device));
  return found && `the node has the device ${found.device}`;
}

export function chainSign({ iptables }: Ruleset, names: string[] = []): string | undefined {
  const tables = iptables.flatMap(({ tables }) => [...tables.values()]);
  const found = names.find((name) => tables.some(({ chains }) => chains.has(name)));
  return found && `the node has the chain ${found}`;
}

function calicoBpfSign(rules: Ruleset): string | undefined {
  const forward = rules.iptables.flatMap(({ tables }) => tables.get('filter')?.chains.get('FORWARD')?.rules ?? []);
  const isBpf = deviceSign(rules, ['bpfin.cali', 'bpfout.cali']) || forward.some((rule) => /cali:.*\bBPF\b/.test(rule));
  return isBpf ? "Calico's eBPF devices or rules are on the node" : undefined;
}

const CILIUM_SERVICES = ['cilium-dbg', 'service', 'list'];

export const AGENTS: Agent[] = [
  {
    name: 'GKE Dataplane V2',
    daemonSets: ['anetd'],
    datapath: 'eBPF',
    inspect: ['cilium-agent', ...CILIUM_SERVICES],
  },
  {
    name: 'Cilium',
    daemonSets: ['cilium', 'cilium-agent'],
    devices: ['cilium_host'],
    chains: ['CILIUM_PRE_nat'],
    configMap: 'cilium-config',
    takeover({ 'kube-proxy-replacement': value = 'false' }) {
      const on = /^(probe|partial)$/i.test(value) ? undefined : /^(true|strict)$/i.test(value);
      return { on, line: `kube-proxy-replacement: ${value}` };
    },
    migrationLabel: 'io.cilium.migration/kube-proxy-replacement',
    alwaysTakes: 'pods to cluster IPs',
    datapath: 'eBPF',
    inspect: ['cilium-agent', ...CILIUM_SERVICES],
  },
  {
    name: 'Antrea',
    daemonSets: ['antrea-agent'],

    chains: ['ANTREA-POSTROUTING'],
    configMap: 'antrea-config',
    takeover(data) {
      const on = /^\s*proxyAll:\s*true/m.test(data['antrea-agent.conf'] ?? '');
      return { on, line: `proxyAll: ${on}` };
    },
    alwaysTakes: 'pods to cluster IPs',
    datapath: 'Open vSwitch',
    inspect: ['antrea-agent', 'antctl', 'get', 'ovsflows'],
  },
  {
    name: 'OVN-Kubernetes',
    daemonSets: ['ovnkube-node'],
    devices: ['ovn-k8s-mp0'],
    alwaysTakes: 'pods',
    datapath: 'Open vSwitch',
    inspect: ['nbdb', 'ovn-nbctl', 'lb-list'],
  },
  {
    name: 'Kube-OVN',
    daemonSets: ['kube-ovn-cni'],
    devices: ['ovn0'],
    alwaysTakes: 'pods to cluster IPs',
    datapath: 'Open vSwitch',
    inspect: ['cni-server', 'ovs-ofctl', 'dump-groups', 'br-int'],
  },
  {
    name: 'kube-router',
    daemonSets: ['kube-router'],
    servingSign: (rules) => deviceSign(rules, ['kube-dummy-if']) ?? chainSign(rules, ['KUBE-ROUTER-SERVICES']),
    inspect: ['kube-router', 'ipvsadm', '-Ln'],
  },
  {
    name: 'Calico eBPF',
    daemonSets: ['calico-node'],
    servingSign: calicoBpfSign,
    datapath: 'eBPF',
    inspect: ['calico-node', 'calico-node', '-bpf', 'nat', 'dump'],
  },
];

export function agentOf({ metadata: { name, labels = {} } }: Pod): Agent | undefined {
  const named = (word: string | undefined): Agent | undefined =>
    AGENTS.find(({ daemonSets }) => daemonSets.includes(word ?? ''));
  return named(name.slice(0, name.lastIndexOf('-'))) ?? named(labels['k8s-app']);
}

/** Older releases of Antrea add a hash to the name. */
export function isConfigOf({ configMap }: Agent, { metadata: { name } }: ConfigMap): boolean {
  return configMap !== undefined && name.startsWith(configMap);
}

export function execArguments({ metadata }: Pod, [container, ...command]: Agent['inspect']): string[] {
  return ['-n', metadata.namespace ?? '', 'exec', metadata.name, '-c', container, '--', ...command];
}
