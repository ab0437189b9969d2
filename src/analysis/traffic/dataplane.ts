// One node's rules in the three forms that are compared by walking packets through them.

import { type Cidr, canonicalIp, parseCidr, rangeTest } from '../../base/net/address.ts';
import { memoize } from '../../base/util.ts';
import { expectationOf } from '../../dataplane/kube-proxy/expect/index.ts';
import type { Expectation, ExpectationContext } from '../../dataplane/kube-proxy/expect/types.ts';
import { IPVS_DEVICE } from '../../dataplane/kube-proxy/render/ipvs/index.ts';
import type { IptablesChain, IptablesRules, Ruleset } from '../../kernel/types.ts';
import type { HostInputs } from '../../kernel/walk/host.ts';
import { type HookPipeline, pipelineOf } from '../../kernel/walk/index.ts';

export interface NodeDataplane {
  context: ExpectationContext;
  expectation: Expectation;
  facts: HostInputs;
  /** The node's rules, as they are walked. */
  rules: Ruleset;
  podCidrs: Cidr[];
  /** Addresses of this node's pods, as far as they are known. */
  podIps: Set<string>;
  /** What kube-proxy should have written, alone on the node. */
  expectedOnly: HookPipeline;
  /** What it did write, alone on the node. */
  proxyOnly: HookPipeline;
  /** Everything that the node has. Where the order is not known, others' rules come first. */
  allRules: HookPipeline;
}

function editChain(
  rules: Ruleset,
  table: string,
  name: string,
  edit: (chain: IptablesChain, dump: IptablesRules) => IptablesChain | undefined,
): Ruleset {
  const iptables = rules.iptables.map((dump) => {
    const old = dump.tables.get(table)?.chains;
    const chain = old?.get(name);
    if (!chain) return dump;
    const chains = new Map(old);
    const edited = edit(chain, dump);
    if (edited) chains.set(name, edited);
    else chains.delete(name);
    return { ...dump, tables: new Map(dump.tables).set(table, { chains }) };
  });
  return { ...rules, iptables };
}

/** What the kubelet's chains do is judged with others' rules. */
function withoutKubelet(rules: Ruleset): Ruleset {
  const emptied = editChain(rules, 'filter', 'KUBE-FIREWALL', () => ({ rules: [] }));
  return editChain(emptied, 'nat', 'KUBE-MARK-DROP', () => undefined);
}

/** Before 1.8.8, iptables prints this drop without its mark match when a later release wrote it. */
function withReaderDoubt(rules: Ruleset): Ruleset {
  return editChain(rules, 'filter', 'KUBE-FIREWALL', (chain, { backend, toolVersion = '' }) => {
    if (backend === 'legacy' || !/^v?1\.8\.[0-7]\b/.test(toolVersion)) return chain;
    const doubt = `-m hidden-by-iptables-${toolVersion}`;
    return {
      rules: chain.rules.map((rule) => rule.replace(/(dropping marked packets") -j DROP$/, `$1 ${doubt} -j DROP`)),
    };
  });
}

function localPodIps({ cluster, state }: ExpectationContext, { plans }: Expectation): Set<string> {
  const ips = new Set<string>();
  for (const { spec, status } of cluster.objects.Pod) {
    if (spec.nodeName !== state.node || spec.hostNetwork || /Succeeded|Failed/.test(status?.phase ?? '')) continue;
    for (const { ip } of status?.podIPs ?? [{ ip: status?.podIP }]) if (ip) ips.add(canonicalIp(ip) ?? ip);
  }
  for (const { endpoints } of plans) for (const { ip, nodeName } of endpoints) if (nodeName === state.node) ips.add(ip);
  return ips;
}

export const dataplaneOf = memoize((context: ExpectationContext): NodeDataplane => {
  const { cluster, state } = context;
  const expectation = expectationOf(context);
  const node = cluster.nodes.get(state.node);
  const podCidrs = (node?.spec?.podCIDRs ?? [node?.spec?.podCIDR ?? '']).flatMap((cidr) => parseCidr(cidr) ?? []);
  const podIps = localPodIps(context, expectation);
  const nodeIps = (node?.status?.addresses ?? [])
    .filter(({ type }) => type === 'InternalIP')
    .flatMap(({ address }) => canonicalIp(address) ?? []);
  const inPodRanges = podCidrs.map(rangeTest);
  const isLocalPod = (ip: string): boolean => podIps.has(ip) || inPodRanges.some((contains) => contains(ip));

  const wanted = expectation.expected.addresses;
  const wantedIps = new Set(wanted.map(({ ip }) => ip));
  const read = state.rules.addresses;
  // Addresses that were not read are taken to be as they should.
  const addresses = read.length > 0 ? read : wanted;
  const bound = new Set(expectation.actual.addresses.map(({ ip }) => ip));
  const others = read.filter(({ ip, device }) =>
    device ? device !== IPVS_DEVICE : !wantedIps.has(ip) && !bound.has(ip),
  );
  const facts = { addresses, nodeIps, isLocalPod };
  const rules = withReaderDoubt(state.rules);
  return {
    rules,
    context,
    expectation,
    facts,
    podCidrs,
    podIps,
    expectedOnly: pipelineOf(withoutKubelet(expectation.expected), {
      host: { ...facts, addresses: others.concat(wanted) },
    }),
    proxyOnly: pipelineOf(withoutKubelet(expectation.actual), { host: facts, ignorePolicies: true }),
    allRules: pipelineOf(rules, { host: facts, own: expectation.actual }),
  };
});
