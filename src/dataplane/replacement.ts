import { groupBy, memoize } from '../base/util.ts';
import type { Ruleset } from '../kernel/types.ts';
import type { Pod } from '../model/objects.ts';
import type { WithObjects } from './kube-proxy/discover/pod.ts';

export interface Replacement {
  name: string;
  /** Its configuration says that it serves Services. Otherwise it merely can, which counts where kube-proxy is absent. */
  certain: boolean;
  evidence: string;
}

// By the name of the agent's DaemonSet, which its pods carry in their own name or in a label.
const AGENTS = new Map([
  ['anetd', 'GKE Dataplane V2'],
  ['cilium', 'Cilium'],
  ['cilium-agent', 'Cilium'],
  ['ovnkube-node', 'OVN-Kubernetes'],
  ['kube-ovn-cni', 'Kube-OVN'],
  ['antrea-agent', 'Antrea'],
  ['kube-router', 'kube-router'],
  ['calico-node', 'Calico eBPF'],
]);

function agentName({ metadata: { name, labels = {} } }: Pod): string | undefined {
  return AGENTS.get(name.slice(0, name.lastIndexOf('-'))) ?? AGENTS.get(labels['k8s-app'] ?? '');
}

const agentsByNode = memoize((pods: Pod[]) => groupBy(pods.filter(agentName), (pod) => pod.spec.nodeName));

/** For each agent whose ConfigMap was read: the line that says it takes over, or undefined when it does not. */
function configuredAgents({ objects }: WithObjects): Map<string, string | undefined> {
  const agents = new Map<string, string | undefined>();
  for (const { metadata, data = {} } of objects.ConfigMap) {
    const where = `ConfigMap ${metadata.namespace}/${metadata.name}`;
    if (metadata.name === 'cilium-config') {
      const value = data['kube-proxy-replacement'] ?? '';
      // With these two, Cilium decides at start-up.
      if (/^(probe|partial)$/i.test(value)) continue;
      agents.set('Cilium', /^(true|strict)$/i.test(value) ? `${where}: kube-proxy-replacement: ${value}` : undefined);
    } else if (metadata.name.startsWith('antrea-config')) {
      const takesOver = /^\s*proxyAll:\s*true/m.test(data['antrea-agent.conf'] ?? '');
      agents.set('Antrea', takesOver ? `${where}: proxyAll: true` : undefined);
    }
  }
  return agents;
}

/** Calico makes these devices only in eBPF mode. Without a reading, its pod has to do. */
function mayBeCalicoBpf(rules: Ruleset | undefined): boolean {
  return rules === undefined || hasCalicoBpfRules(rules);
}

function hasCalicoBpfRules({ iptables, addresses }: Ruleset): boolean {
  if (addresses.some(({ device }) => device === 'bpfin.cali' || device === 'bpfout.cali')) return true;
  const chains = iptables.flatMap(({ tables }) => [...(tables.get('filter')?.chains ?? [])]);
  return chains.some(([name, { rules }]) => name === 'FORWARD' && rules.some((rule) => /cali:.*\bBPF\b/.test(rule)));
}

function traceOfCilium({ addresses, iptables }: Ruleset): string | undefined {
  if (addresses.some(({ device }) => device === 'cilium_host')) return 'the device cilium_host';
  const hasChain = iptables.some(({ tables }) => tables.get('nat')?.chains.has('CILIUM_PRE_nat'));
  return hasChain ? 'the chain CILIUM_PRE_nat' : undefined;
}

/** What else on this node can serve Services. */
export function findReplacement(cluster: WithObjects, nodeName: string, rules?: Ruleset): Replacement | undefined {
  const configured = configuredAgents(cluster);
  for (const [name, evidence] of configured) if (evidence) return { name, certain: true, evidence };
  if (rules && hasCalicoBpfRules(rules)) {
    return { name: 'Calico eBPF', certain: true, evidence: "Calico's eBPF devices or rules are on the node" };
  }
  for (const pod of agentsByNode(cluster.objects.Pod).get(nodeName) ?? []) {
    const name = agentName(pod) as string;
    if (configured.has(name) || (name === 'Calico eBPF' && !mayBeCalicoBpf(rules))) continue;
    return { name, certain: false, evidence: `Pod ${pod.metadata.namespace}/${pod.metadata.name} is on the node` };
  }
  const trace = rules && !configured.has('Cilium') ? traceOfCilium(rules) : undefined;
  return trace ? { name: 'Cilium', certain: false, evidence: `the node has ${trace}` } : undefined;
}
