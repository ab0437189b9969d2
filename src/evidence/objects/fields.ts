// The fields that are kept of each kind of object. These mirror the types in objects.ts.
import type { ObjectKind } from '../../model/objects.ts';
import type { Shape } from './shape.ts';

const metadata: Shape = {
  'name!': 'string',
  namespace: 'string',
  uid: 'string',
  resourceVersion: 'string',
  creationTimestamp: 'string',
  deletionTimestamp: 'string',
  labels: 'map',
  annotations: 'map',
  ownerReferences: [{ kind: 'string', name: 'string', uid: 'string' }],
  managedFields: [{ manager: 'string', time: 'string' }],
};

const conditions: Shape = [
  { 'type!': 'string', status: 'string', reason: 'string', message: 'string', lastTransitionTime: 'string' },
];

const reference: Shape = { kind: 'string', namespace: 'string', name: 'string', uid: 'string' };

const container: Record<string, Shape> = {
  'name!': 'string',
  image: 'string',
  restartPolicy: 'string',
  ports: [{ name: 'string', 'containerPort!': 'number', protocol: 'string', hostPort: 'number', hostIP: 'string' }],
};

const containerState: Shape = {
  waiting: { reason: 'string', message: 'string' },
  running: { startedAt: 'string' },
  // A termination message is the end of the container's own log, which may hold anything.
  terminated: { reason: 'string', exitCode: 'number', finishedAt: 'string' },
};

const containerStatuses: Shape = [
  {
    'name!': 'string',
    ready: 'boolean',
    restartCount: 'number',
    containerID: 'string',
    state: containerState,
    lastState: containerState,
  },
];

export const KEPT_FIELDS: Record<ObjectKind, Shape> = {
  Service: {
    'metadata!': metadata,
    addressesToMirror: ['string'],
    'spec!': {
      type: 'string',
      clusterIP: 'string',
      clusterIPs: ['string'],
      ipFamilies: ['string'],
      ipFamilyPolicy: 'string',
      ports: [
        { name: 'string', protocol: 'string', 'port!': 'number', targetPort: 'name-or-number', nodePort: 'number' },
      ],
      selector: 'map',
      externalIPs: ['string'],
      externalName: 'string',
      loadBalancerClass: 'string',
      loadBalancerSourceRanges: ['string'],
      allocateLoadBalancerNodePorts: 'boolean',
      externalTrafficPolicy: 'string',
      internalTrafficPolicy: 'string',
      healthCheckNodePort: 'number',
      sessionAffinity: 'string',
      sessionAffinityConfig: { clientIP: { timeoutSeconds: 'number' } },
      publishNotReadyAddresses: 'boolean',
      trafficDistribution: 'string',
    },
    status: {
      conditions,
      loadBalancer: {
        ingress: [
          {
            ip: 'string',
            hostname: 'string',
            ipMode: 'string',
            ports: [{ port: 'number', protocol: 'string', error: 'string' }],
          },
        ],
      },
    },
  },
  EndpointSlice: {
    'metadata!': metadata,
    'addressType!': 'string',
    ports: [{ name: 'string', protocol: 'string', port: 'number' }],
    endpoints: [
      {
        'addresses!': ['string'],
        conditions: { ready: 'boolean', serving: 'boolean', terminating: 'boolean' },
        nodeName: 'string',
        zone: 'string',
        targetRef: reference,
        hints: { forZones: [{ name: 'string' }], forNodes: [{ name: 'string' }] },
      },
    ],
  },
  Node: {
    'metadata!': metadata,
    spec: {
      podCIDR: 'string',
      podCIDRs: ['string'],
      unschedulable: 'boolean',
      taints: [{ key: 'string', effect: 'string' }],
    },
    status: {
      addresses: [{ 'type!': 'string', 'address!': 'string' }],
      conditions,
      nodeInfo: {
        operatingSystem: 'string',
        kubeletVersion: 'string',
        kubeProxyVersion: 'string',
        kernelVersion: 'string',
      },
    },
  },
  Pod: {
    'metadata!': metadata,
    'spec!': {
      nodeName: 'string',
      hostNetwork: 'boolean',
      'containers!': [container],
      initContainers: [container],
      readinessGates: [{ conditionType: 'string' }],
    },
    status: {
      phase: 'string',
      reason: 'string',
      message: 'string',
      podIP: 'string',
      podIPs: [{ 'ip!': 'string' }],
      conditions,
      containerStatuses,
      initContainerStatuses: containerStatuses,
    },
  },
  Event: {
    'metadata!': metadata,
    'involvedObject!': reference,
    type: 'string',
    reason: 'string',
    message: 'string',
    count: 'number',
    lastTimestamp: 'string',
    eventTime: 'string',
  },
  ServiceCIDR: { 'metadata!': metadata, spec: { cidrs: ['string'] } },
  ConfigMap: { 'metadata!': metadata, data: 'map' },
};

/** What more is read of the spec of kube-proxy's own pod. `env` serves to expand the arguments, and is then dropped. */
export const PROXY_POD_FIELDS: Shape = {
  containers: [
    {
      command: ['string'],
      args: ['string'],
      volumeMounts: [{ 'name!': 'string', 'mountPath!': 'string', subPath: 'string' }],
      env: [{ name: 'string', valueFrom: { fieldRef: { fieldPath: 'string' } } }],
    },
  ],
  volumes: [{ name: 'string', configMap: { name: 'string', items: [{ key: 'string', path: 'string' }] } }],
  imagePullSecrets: [{ name: 'string' }],
};
