// One port's chains, and its elements in the shared maps.
import { formatAddressSet } from '../../kernel/nftables/intervals.ts';
import type { NftSet, NftTable } from '../../kernel/types.ts';
import { policyBackends, reachableBackends } from '../../routes/route.ts';
import type { Backend, Frontend, Route } from '../../routes/types.ts';
import { nftablesNames } from '../names.ts';
import type { NodeSettings } from '../types.ts';
import { alphaFirewall } from './alpha.ts';
import type { Spelling } from './spelling.ts';

/** nft refuses a longer one. kube-proxy cuts it from 1.37, and before that fails every sync. */
const LONGEST_COMMENT = 128;

interface Work {
  table: NftTable;
  settings: NodeSettings;
  spelling: Spelling;
}

function chainOf({ port }: Route, kind: 'service' | 'local' | 'external' | 'firewall'): string {
  return `${kind}-${nftablesNames(port).port}`;
}

function put({ table }: Work, name: string, key: string, value = '', comment?: string): void {
  const set = table.sets.get(name) as NftSet;
  set.elements.set(key, value);
  if (comment === undefined) return;
  set.elementComments ??= new Map();
  set.elementComments.set(key, comment);
}

function keyOf(route: Route, { ip, port }: Frontend): string {
  return `${ip ? `${ip} . ` : ''}${route.port.protocol.toLowerCase()} . ${port}`;
}

function addFrontend(route: Route, frontend: Frontend, work: Work): void {
  const { kind, ip } = frontend;
  const key = keyOf(route, frontend);
  const internal = kind === 'cluster-ip';
  const served = policyBackends(route, internal ? 'internal' : 'external').length > 0;
  if (internal ? served : route.hasEndpoints) {
    const chain = chainOf(route, internal ? (route.internalLocal ? 'local' : 'service') : 'external');
    put(work, ip ? 'service-ips' : 'service-nodeports', key, `goto ${chain}`);
  }
  if (!served) {
    const note = route.port.label.slice(0, LONGEST_COMMENT);
    const verdict = route.hasEndpoints ? 'drop' : 'goto reject-chain';
    put(work, ip ? 'no-endpoint-services' : 'no-endpoint-nodeports', key, verdict, note);
  }
}

function addFirewall(route: Route, work: Work): void {
  const { sourceRanges, loadBalancerIps, admitsNode, frontends } = route;
  if (!sourceRanges || loadBalancerIps.length === 0) return;
  const name = chainOf(route, 'firewall');
  for (const frontend of frontends) {
    if (frontend.kind === 'load-balancer') put(work, 'firewall-ips', keyOf(route, frontend), `goto ${name}`);
  }
  const admitted = formatAddressSet([...sourceRanges, ...(admitsNode ? loadBalancerIps : [])]);
  work.table.chains.set(name, { rules: [`${work.spelling.ip} saddr != ${admitted} drop`] });
}

function hasEndpointChains({ port }: Route, { behaviour }: NodeSettings): boolean {
  return !behaviour.inlineEndpoints || port.affinitySeconds !== undefined;
}

function addEndpoint(route: Route, backend: Backend, work: Work): void {
  const { table, settings, spelling } = work;
  const { affinitySeconds } = route.port;
  const protocol = route.port.protocol.toLowerCase();
  const { inlineEndpoints } = settings.behaviour;
  if (inlineEndpoints && backend.nodeName === settings.nodeName) {
    put(work, 'hairpin-connections', `${backend.ip} . ${backend.ip} . ${protocol} . ${backend.port}`);
  }
  if (!hasEndpointChains(route, settings)) return;
  const name = nftablesNames(route.port).endpoint(backend);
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

function clusterIpMark({ port }: Route, { settings, spelling }: Work): string[] {
  const { masqueradeAll, behaviour } = settings;
  if (behaviour.inlineEndpoints || !(masqueradeAll || spelling.notFromPods)) return [];
  const toPort = behaviour.markMatchesPort ? `${port.protocol.toLowerCase()} dport ${port.port} ` : '';
  const outsiders = masqueradeAll ? '' : `${spelling.notFromPods} `;
  return [`${spelling.ip} daddr ${port.clusterIp} ${toPort}${outsiders}${spelling.mark}`];
}

function choiceRules(route: Route, backends: Backend[], { settings, spelling }: Work): string[] {
  const { port } = route;
  const pick = (kind: string, choiceOf: (backend: Backend) => string): string => {
    const choices = backends.map((backend, index) => `${index} : ${choiceOf(backend)}`);
    return `numgen random mod ${backends.length} ${kind} { ${choices.join(', ')} }`;
  };
  if (!hasEndpointChains(route, settings)) {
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

function externalRules(route: Route, { settings, spelling: { mark, fromPods } }: Work): string[] {
  const toCluster = `goto ${chainOf(route, 'service')}`;
  if (!route.externalLocal)
    return [settings.behaviour.inlineEndpoints ? `${mark} comment "masquerade"` : mark, toCluster];
  return [
    ...(fromPods ? [`${fromPods} ${toCluster} comment "short-circuit pod traffic"`] : []),
    `fib saddr type local ${mark} comment "masquerade local traffic"`,
    `fib saddr type local ${toCluster} comment "short-circuit local traffic"`,
    ...(route.localBackends?.length ? [`goto ${chainOf(route, 'local')}`] : []),
  ];
}

export function addPort(route: Route, work: Work): void {
  const { chains } = work.table;
  for (const frontend of route.frontends) addFrontend(route, frontend, work);
  for (const backend of reachableBackends(route)) addEndpoint(route, backend, work);
  for (const local of [false, true]) {
    const backends = local ? route.localBackends : route.clusterBackends;
    if (!backends?.length) continue;
    const mark = local === route.internalLocal ? clusterIpMark(route, work) : [];
    chains.set(chainOf(route, local ? 'local' : 'service'), {
      rules: [...mark, ...choiceRules(route, backends, work)],
    });
  }
  if (route.external && route.hasEndpoints)
    chains.set(chainOf(route, 'external'), { rules: externalRules(route, work) });
  if (work.settings.behaviour.alphaLayout) {
    for (const [set, key, note] of alphaFirewall(route)) put(work, set, key, '', note);
  } else {
    put(work, 'cluster-ips', route.port.clusterIp);
    addFirewall(route, work);
  }
}
