// Random Services and slices that cover every input of kube-proxy's.
import fc from 'fast-check';
import type { KubeObject } from '../../test/support/lab/index.ts';

export interface World {
  /** Endpoints live on these nodes, among others. */
  nodes: number[];
  singleStack: boolean;
}

export const NAMESPACES = ['shop', `long-${'n'.repeat(58)}`];

function weighted<Value>(...choices: [number, Value][]): fc.Arbitrary<Value> {
  return fc.constantFrom(...choices.flatMap(([weight, value]) => Array<Value>(weight).fill(value)));
}

const oneIn = (odds: number) => weighted([odds - 1, false], [1, true]);

const CONDITIONS = weighted<KubeObject>(
  [8, { ready: true, serving: true, terminating: false }],
  [2, { ready: false, serving: false, terminating: false }],
  [4, { ready: false, serving: true, terminating: true }],
  [1, { ready: false, serving: false, terminating: true }],
  [1, { ready: true, serving: false, terminating: false }],
  [1, { ready: true, serving: true, terminating: true }],
  [1, { ready: false, terminating: true }],
  [1, { ready: false }],
  [1, {}],
);

const ANNOTATIONS = weighted<KubeObject>(
  [3, {}],
  [3, { 'service.kubernetes.io/topology-aware-hints': 'auto' }],
  [1, { 'service.kubernetes.io/topology-aware-hints': 'Other' }],
  [2, { 'service.kubernetes.io/topology-mode': 'Auto' }],
  [1, { 'service.kubernetes.io/topology-mode': 'Disabled' }],
);

const SOURCE_RANGES = [
  '203.0.113.0/25',
  '203.0.113.128/25',
  ' 172.16.0.0/12',
  '172.17.0.9/16',
  '198.18.0.0/24',
  '192.168.77.0/24',
  '10.1.2.3/32',
  '2001:db8:5::/48',
  '2001:db8::9/128',
  'fd00:18::/64',
];

/** What cannot change in the life of a Service. */
function identities({ singleStack }: World) {
  return fc.record({
    namespace: weighted([7, NAMESPACES[0]], [1, NAMESPACES[1]]),
    longName: oneIn(12),
    families: singleStack
      ? fc.constant(['IPv4'])
      : weighted([5, ['IPv4']], [1, ['IPv6']], [2, ['IPv4', 'IPv6']], [1, ['IPv6', 'IPv4']]),
    unproxied: weighted([28, undefined], [1, 'headless'], [1, 'external-name']),
  });
}

function shapes({ nodes }: World) {
  const node = fc.constantFrom(...nodes, ...nodes, 98, 99);
  const endpoint = fc.record({
    host: fc.integer({ min: 2, max: 120 }),
    node: fc.option(node, { nil: undefined, freq: 12 }),
    conditions: CONDITIONS,
    hintFor: fc.uniqueArray(node, { minLength: 1, maxLength: 2 }),
    unhinted: oneIn(14),
    slice: weighted([3, 0], [1, 1]),
    copyOn: fc.option(node, { nil: undefined, freq: 1 }),
    copied: oneIn(10),
  });
  const port = fc.record({
    protocol: weighted([4, 'TCP'], [3, 'UDP'], [1, 'SCTP']),
    port: fc.constantFrom(53, 53, 80, 443, 8443, 65535),
    inSlices: weighted([14, 'same'], [2, 'renumbered'], [1, 'absent'], [1, 'other-protocol'], [1, 'no-number']),
  });
  return fc.record({
    type: weighted([3, 'ClusterIP'], [2, 'NodePort'], [3, 'LoadBalancer']),
    ports: fc.uniqueArray(port, { minLength: 1, maxLength: 2, selector: (each) => each.protocol + each.port }),
    named: fc.boolean(),
    externalIps: weighted([8, 0], [2, 1], [1, 2]),
    ingress: fc.array(weighted([6, 'VIP'], [1, 'Proxy'], [1, 'hostname']), { maxLength: 2 }),
    sourceRanges: fc.oneof(
      { weight: 5, arbitrary: fc.constant<string[]>([]) },
      { weight: 5, arbitrary: fc.shuffledSubarray(SOURCE_RANGES, { minLength: 1, maxLength: 4 }) },
      { weight: 1, arbitrary: fc.constantFrom(['0.0.0.0/0'], ['203.0.113.0/25', '0.0.0.0/0', '::/0']) },
    ),
    allocateNodePorts: weighted([3, true], [1, false]),
    externalLocal: oneIn(3),
    internalLocal: oneIn(4),
    affinity: weighted([12, undefined], [2, 10_800], [1, 61], [1, 86_400]),
    otherProxy: oneIn(25),
    annotations: ANNOTATIONS,
    hints: weighted([4, 'none'], [3, 'zone'], [1, 'both'], [1, 'node']),
    endpoints: fc.uniqueArray(endpoint, { maxLength: 5, selector: ({ host }) => host }),
    fqdnSlice: oneIn(20),
  });
}

type Sampled<Maker extends (world: World) => unknown> =
  ReturnType<Maker> extends fc.Arbitrary<infer Value> ? Value : never;
export type Identity = Sampled<typeof identities> & { index: number };
export type Shape = Sampled<typeof shapes>;

export function sampleIdentities(world: World, seed: number, count: number): Identity[] {
  return fc
    .sample(identities(world), { seed, numRuns: count, unbiased: true })
    .map((each, index) => ({ ...each, index }));
}

export function sampleShapes(world: World, seed: number, count: number): Shape[] {
  return fc.sample(shapes(world), { seed, numRuns: count, unbiased: true });
}

const portName = (shape: Shape, at: number): string => (shape.named || shape.ports.length > 1 ? `p${at}` : '');

function serviceOf({ index, families, unproxied }: Identity, shape: Shape, metadata: KubeObject): KubeObject {
  const base = { apiVersion: 'v1', kind: 'Service', metadata };
  const ports = shape.ports.map(({ protocol, port }, at) => ({ name: portName(shape, at), protocol, port }));
  if (unproxied === 'external-name')
    return { ...base, spec: { type: 'ExternalName', externalName: 'db.example', ports } };
  const stack = { ipFamilies: families, ipFamilyPolicy: families.length > 1 ? 'RequireDualStack' : 'SingleStack' };
  if (unproxied === 'headless') return { ...base, spec: { clusterIP: 'None', ports, ...stack } };
  // Addresses of both families, whatever the Service's own.
  const both = (kind: number, at: number) => [
    `100.${64 + kind}.${index}.${at + 1}`,
    `2001:db8:${kind + 1}:${index}::${at + 1}`,
  ];
  const externalIPs = Array.from({ length: shape.externalIps }, (_, at) => both(0, at)).flat();
  const balanced = shape.type === 'LoadBalancer';
  const ingress = shape.ingress.flatMap((ipMode, at): KubeObject[] =>
    ipMode === 'hostname' ? [{ hostname: 'lb.example' }] : both(1, at).map((ip) => ({ ip, ipMode })),
  );
  const spec = {
    type: shape.type,
    ports,
    ...stack,
    externalIPs,
    internalTrafficPolicy: shape.internalLocal ? 'Local' : 'Cluster',
    ...((shape.type !== 'ClusterIP' || externalIPs.length > 0) && {
      externalTrafficPolicy: shape.externalLocal ? 'Local' : 'Cluster',
    }),
    sessionAffinity: shape.affinity ? 'ClientIP' : 'None',
    sessionAffinityConfig: shape.affinity && { clientIP: { timeoutSeconds: shape.affinity } },
    ...(balanced && {
      loadBalancerSourceRanges: shape.sourceRanges,
      allocateLoadBalancerNodePorts: shape.allocateNodePorts,
    }),
  };
  return { ...base, spec, status: balanced ? { loadBalancer: { ingress } } : undefined };
}

function endpointsOf(shape: Shape, family: string, slice: number): KubeObject[] {
  return shape.endpoints.flatMap(({ host, node, conditions, hintFor, unhinted, copied, copyOn, slice: home }) => {
    if (home !== slice && !copied) return [];
    const address = (last: number) =>
      family === 'IPv4' ? `10.244.${node ?? 97}.${last}` : `fd00:244:${node ?? 97}::${last}`;
    const on = home === slice ? node : copyOn;
    const hints = {
      forZones: ['zone', 'both'].includes(shape.hints) ? hintFor.map((n) => ({ name: `zone-${n}` })) : undefined,
      forNodes: ['node', 'both'].includes(shape.hints) ? [{ name: `node-${hintFor.at(-1)}` }] : undefined,
    };
    return {
      addresses: host % 10 === 0 ? [address(host), address(200)] : [address(host)],
      conditions,
      nodeName: on && `node-${on}`,
      hints: shape.hints === 'none' || unhinted ? undefined : hints,
    };
  });
}

function slicePorts(shape: Shape, slice: number): KubeObject[] {
  return shape.ports.flatMap(({ protocol, inSlices }, at) => {
    if (inSlices === 'absent') return [];
    return {
      name: portName(shape, at),
      protocol: inSlices === 'other-protocol' ? (protocol === 'TCP' ? 'UDP' : 'TCP') : protocol,
      // kube-proxy crashes when it sorts two ports of which one has no number.
      port:
        inSlices === 'no-number' && shape.ports.length === 1
          ? undefined
          : 8000 + at + (inSlices === 'renumbered' ? slice * 1000 : 0),
    };
  });
}

/** The Service, then its slices. */
export function objectsOf(identity: Identity, shape: Shape): KubeObject[] {
  const { namespace, index, longName, families } = identity;
  // With both names at their longest, nftables mode before 1.37 fails every sync.
  const name = `s${index}`.padEnd(longName && namespace === NAMESPACES[0] ? 63 : 0, 'x');
  const labels = shape.otherProxy ? { 'service.kubernetes.io/service-proxy-name': '' } : {};
  const sliceOf = (suffix: string, fields: KubeObject): KubeObject => ({
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata: { name: `${name}-${suffix}`, namespace, labels: { ...labels, 'kubernetes.io/service-name': name } },
    ...fields,
  });
  const slices = families.flatMap((addressType) =>
    [0, 1].flatMap((slice) => {
      const endpoints = endpointsOf(shape, addressType, slice);
      const fields = { addressType, ports: slicePorts(shape, slice), endpoints };
      return slice === 1 && endpoints.length === 0 ? [] : sliceOf(`${addressType.toLowerCase()}-${slice}`, fields);
    }),
  );
  if (shape.fqdnSlice) {
    slices.push(
      sliceOf('fqdn', { addressType: 'FQDN', ports: slicePorts(shape, 0), endpoints: [{ addresses: ['db.example'] }] }),
    );
  }
  return [serviceOf(identity, shape, { name, namespace, labels, annotations: shape.annotations }), ...slices];
}
