// The Services of the recordings: one for each thing that shapes rules.
import {
  DNS_PORT,
  endpointSlice,
  HTTP_PORT,
  type KubeObject,
  namespace,
  service,
} from '../../test/support/lab/index.ts';

const draining = (address: string) => ({ address, ready: false, serving: true, terminating: true });
const hinted = (address: string, n: number) => ({ address, hints: { forZones: [{ name: `zone-${n}` }] } });
const onNodePort = (nodePort: number) => [{ ...HTTP_PORT, nodePort }];

function balanced(object: KubeObject, ...ingress: KubeObject[]): KubeObject {
  return { ...object, spec: { ...object.spec, type: 'LoadBalancer' }, status: { loadBalancer: { ingress } } };
}

function annotated(object: KubeObject, annotations: KubeObject): KubeObject {
  return { ...object, metadata: { ...object.metadata, annotations } };
}

const SCTP_PORT = { name: 'signal', protocol: 'SCTP', port: 3868 };

export const SHOP: KubeObject[] = [
  namespace('shop'),

  service('shop/cart', { clusterIP: '10.96.1.1', externalIPs: ['192.0.2.1'] }),
  endpointSlice('shop/cart', ['10.244.1.11', '10.244.2.11', '10.244.3.11', { address: '10.244.1.12', ready: false }]),

  balanced(
    service('shop/dns', {
      clusterIP: '10.96.1.2',
      ports: [{ ...DNS_PORT, nodePort: 30002 }],
      loadBalancerSourceRanges: ['203.0.113.0/25'],
    }),
    { ip: '192.0.2.2' },
  ),
  endpointSlice('shop/dns', ['10.244.1.21', '10.244.2.21'], { ports: [DNS_PORT] }),

  service('shop/web', {
    type: 'NodePort',
    clusterIPs: ['10.96.1.3', 'fd00:96::103'],
    clusterIP: '10.96.1.3',
    ipFamilyPolicy: 'RequireDualStack',
    externalTrafficPolicy: 'Local',
    sessionAffinity: 'ClientIP',
    ports: onNodePort(30003),
  }),
  endpointSlice('shop/web', ['10.244.1.31', '10.244.2.31']),
  endpointSlice('shop/web', ['fd00:244:1::31', 'fd00:244:2::31']),

  balanced(
    service('shop/remote', {
      clusterIP: '10.96.1.4',
      externalTrafficPolicy: 'Local',
      healthCheckNodePort: 30104,
      loadBalancerSourceRanges: ['198.18.0.0/24'],
      ports: onNodePort(30004),
    }),
    { ip: '192.0.2.4' },
    { ip: '192.0.2.44', ipMode: 'Proxy' },
  ),
  endpointSlice('shop/remote', ['10.244.3.41']),

  service('shop/agent', { clusterIP: '10.96.1.5', internalTrafficPolicy: 'Local' }),
  endpointSlice('shop/agent', ['10.244.1.51', '10.244.3.51']),

  service('shop/empty', { type: 'NodePort', clusterIP: '10.96.1.6', ports: onNodePort(30006) }),

  service('shop/leaving', { clusterIP: '10.96.1.7' }),
  endpointSlice('shop/leaving', [draining('10.244.3.71')]),

  annotated(service('shop/zonal', { clusterIP: '10.96.1.8' }), {
    'service.kubernetes.io/topology-aware-hints': 'auto',
  }),
  endpointSlice('shop/zonal', [hinted('10.244.1.81', 1), hinted('10.244.2.81', 2)]),

  service('shop/signal', { type: 'NodePort', clusterIP: '10.96.1.9', ports: [{ ...SCTP_PORT, nodePort: 30009 }] }),
  endpointSlice('shop/signal', ['10.244.3.91'], { ports: [SCTP_PORT] }),
];
