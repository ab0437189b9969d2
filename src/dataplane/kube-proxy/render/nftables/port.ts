// One port's chains, and its elements in the shared maps.
import { formatAddressSet } from '../../../../kernel/nftables/intervals.ts';
import type { NftSet, NftTable } from '../../../../kernel/types.ts';
import { policyBackends, reachableBackends } from '../../plan/plan.ts';
import type { Backend, Frontend, ServicePortPlan } from '../../plan/types.ts';
import { nftablesNames } from '../names.ts';
import type { NodeSettings } from '../types.ts';
import { alphaFirewall } from './alpha.ts';
import type { Spelling } from './spelling.ts';

/** nft refuses a longer one. kube-proxy cuts it from 1.37, and before that fails every sync. */
const MAX_COMMENT_LENGTH = 128;

interface RenderContext {
  table: NftTable;
  settings: NodeSettings;
  spelling: Spelling;
}

function chainOf({ port }: ServicePortPlan, kind: 'service' | 'local' | 'external' | 'firewall'): string {
  return `${kind}-${nftablesNames(port).port}`;
}

function put({ table }: RenderContext, name: string, key: string, value = '', comment?: string): void {
  const set = table.sets.get(name) as NftSet;
  set.elements.set(key, value);
  if (comment === undefined) return;
  set.elementComments ??= new Map();
  set.elementComments.set(key, comment);
}

function keyOf(plan: ServicePortPlan, { ip, port }: Frontend): string {
  return `${ip ? `${ip} . ` : ''}${plan.port.protocol.toLowerCase()} . ${port}`;
}

function addFrontend(plan: ServicePortPlan, frontend: Frontend, context: RenderContext): void {
  const { kind, ip } = frontend;
  const key = keyOf(plan, frontend);
  const internal = kind === 'cluster-ip';
  const served = policyBackends(plan, internal ? 'internal' : 'external').length > 0;
  if (internal ? served : plan.hasEndpoints) {
    const chain = chainOf(plan, internal ? (plan.internalLocal ? 'local' : 'service') : 'external');
    put(context, ip ? 'service-ips' : 'service-nodeports', key, `goto ${chain}`);
  }
  if (!served) {
    const note = plan.port.label.slice(0, MAX_COMMENT_LENGTH);
    const verdict = plan.hasEndpoints ? 'drop' : 'goto reject-chain';
    put(context, ip ? 'no-endpoint-services' : 'no-endpoint-nodeports', key, verdict, note);
  }
}

function addFirewall(plan: ServicePortPlan, context: RenderContext): void {
  const { sourceRanges, loadBalancerIps, admitsNode, frontends } = plan;
  if (!sourceRanges || loadBalancerIps.length === 0) return;
  const name = chainOf(plan, 'firewall');
  for (const frontend of frontends) {
    if (frontend.kind === 'load-balancer') put(context, 'firewall-ips', keyOf(plan, frontend), `goto ${name}`);
  }
  const admitted = formatAddressSet([...sourceRanges, ...(admitsNode ? loadBalancerIps : [])]);
  context.table.chains.set(name, { rules: [`${context.spelling.ip} saddr != ${admitted} drop`] });
}

function hasEndpointChains({ port }: ServicePortPlan, { behaviour }: NodeSettings): boolean {
  return !behaviour.inlineEndpoints || port.affinitySeconds !== undefined;
}

function addEndpoint(plan: ServicePortPlan, backend: Backend, context: RenderContext): void {
  const { table, settings, spelling } = context;
  const { affinitySeconds } = plan.port;
  const protocol = plan.port.protocol.toLowerCase();
  const { inlineEndpoints } = settings.behaviour;
  if (inlineEndpoints && backend.nodeName === settings.nodeName) {
    put(context, 'hairpin-connections', `${backend.ip} . ${backend.ip} . ${protocol} . ${backend.port}`);
  }
  if (!hasEndpointChains(plan, settings)) return;
  const name = nftablesNames(plan.port).endpoint(backend);
  const rules = inlineEndpoints ? [] : [`${spelling.ip} saddr ${backend.ip} ${spelling.mark}`];
  if (affinitySeconds !== undefined) {
    table.sets.set(`affinity-${name}`, {
      keyType: spelling.addressType,
      flags: ['dynamic', 'timeout'],
      timeoutSeconds: affinitySeconds,
      elements: new Map(),
    });
    rules.push(`update @affinity-${name} { ${spelling.ip} saddr }`);
  }
  rules.push(`meta l4proto ${protocol} dnat to ${backend.address}`);
  table.chains.set(`endpoint-${name}`, { rules });
}

function clusterIpMark({ port }: ServicePortPlan, { settings, spelling }: RenderContext): string[] {
  const { masqueradeAll, behaviour } = settings;
  if (behaviour.inlineEndpoints || !(masqueradeAll || spelling.notFromPods)) return [];
  const toPort = behaviour.markMatchesPort ? `${port.protocol.toLowerCase()} dport ${port.port} ` : '';
  const outsiders = masqueradeAll ? '' : `${spelling.notFromPods} `;
  return [`${spelling.ip} daddr ${port.clusterIp} ${toPort}${outsiders}${spelling.mark}`];
}

function choiceRules(plan: ServicePortPlan, backends: Backend[], { settings, spelling }: RenderContext): string[] {
  const { port } = plan;
  const pick = (kind: string, choiceOf: (backend: Backend) => string): string => {
    const choices = backends.map((backend, index) => `${index} : ${choiceOf(backend)}`);
    return `numgen random mod ${backends.length} ${kind} { ${choices.join(', ')} }`;
  };
  if (!hasEndpointChains(plan, settings)) {
    const translate = `meta l4proto ${port.protocol.toLowerCase()} dnat`;
    if (backends.length === 1 && settings.behaviour.plainSingleDnat) return [`${translate} to ${backends[0]?.address}`];
    return [`${translate} ${spelling.ip} to ${pick('map', (backend) => `${backend.ip} . ${backend.port}`)}`];
  }
  const { endpoint } = nftablesNames(port);
  const returning = port.affinitySeconds === undefined ? [] : backends.map(endpoint);
  return [
    ...returning.map((name) => `${spelling.ip} saddr @affinity-${name} goto endpoint-${name}`),
    pick('vmap', (backend) => `goto endpoint-${endpoint(backend)}`),
  ];
}

function externalRules(plan: ServicePortPlan, { settings, spelling: { mark, fromPods } }: RenderContext): string[] {
  const toCluster = `goto ${chainOf(plan, 'service')}`;
  if (!plan.externalLocal)
    return [settings.behaviour.inlineEndpoints ? `${mark} comment "masquerade"` : mark, toCluster];
  return [
    ...(fromPods ? [`${fromPods} ${toCluster} comment "short-circuit pod traffic"`] : []),
    `fib saddr type local ${mark} comment "masquerade local traffic"`,
    `fib saddr type local ${toCluster} comment "short-circuit local traffic"`,
    ...(plan.localBackends?.length ? [`goto ${chainOf(plan, 'local')}`] : []),
  ];
}

export function addPort(plan: ServicePortPlan, context: RenderContext): void {
  const { chains } = context.table;
  for (const frontend of plan.frontends) addFrontend(plan, frontend, context);
  for (const backend of reachableBackends(plan)) addEndpoint(plan, backend, context);
  for (const local of [false, true]) {
    const backends = local ? plan.localBackends : plan.clusterBackends;
    if (!backends?.length) continue;
    const mark = local === plan.internalLocal ? clusterIpMark(plan, context) : [];
    chains.set(chainOf(plan, local ? 'local' : 'service'), {
      rules: [...mark, ...choiceRules(plan, backends, context)],
    });
  }
  if (plan.external && plan.hasEndpoints)
    chains.set(chainOf(plan, 'external'), { rules: externalRules(plan, context) });
  if (context.settings.behaviour.alphaLayout) {
    for (const [set, key, note] of alphaFirewall(plan)) put(context, set, key, '', note);
  } else {
    put(context, 'cluster-ips', plan.port.clusterIp);
    addFirewall(plan, context);
  }
}
