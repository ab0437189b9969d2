// The fields of API objects that the checks read, as raw JSON has them. Nothing else is kept or saved.
import type { Protocol } from '../base/net/socket.ts';

export type Labels = Record<string, string>;

export interface Metadata {
  name: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  labels?: Labels;
  annotations?: Labels;
  ownerReferences?: { kind: string; name: string; uid?: string }[];
  managedFields?: { manager?: string; time?: string }[];
}

export interface Condition {
  type: string;
  status: string;
  reason?: string;
  message?: string;
  lastTransitionTime?: string;
}

export interface ObjectReference {
  kind?: string;
  namespace?: string;
  name?: string;
  uid?: string;
}

export interface ServicePort {
  name?: string;
  protocol?: Protocol;
  port: number;
  targetPort?: number | string;
  nodePort?: number;
}

export interface Service {
  metadata: Metadata;
  /** Not a field of the API's: the ready addresses of its Endpoints object, when that was saved too. */
  addressesToMirror?: string[];
  spec: {
    type?: string;
    clusterIP?: string;
    clusterIPs?: string[];
    ipFamilies?: string[];
    ipFamilyPolicy?: string;
    ports?: ServicePort[];
    selector?: Labels;
    externalIPs?: string[];
    externalName?: string;
    loadBalancerClass?: string;
    loadBalancerSourceRanges?: string[];
    allocateLoadBalancerNodePorts?: boolean;
    externalTrafficPolicy?: string;
    internalTrafficPolicy?: string;
    healthCheckNodePort?: number;
    sessionAffinity?: string;
    sessionAffinityConfig?: { clientIP?: { timeoutSeconds?: number } };
    publishNotReadyAddresses?: boolean;
    trafficDistribution?: string;
  };
  status?: {
    conditions?: Condition[];
    loadBalancer?: {
      ingress?: {
        ip?: string;
        hostname?: string;
        ipMode?: string;
        ports?: { port: number; protocol?: Protocol; error?: string }[];
      }[];
    };
  };
}

export interface Endpoint {
  addresses: string[];
  conditions?: { ready?: boolean | null; serving?: boolean | null; terminating?: boolean | null };
  nodeName?: string;
  zone?: string;
  targetRef?: ObjectReference;
  hints?: { forZones?: { name: string }[]; forNodes?: { name: string }[] };
}

export interface EndpointSlice {
  metadata: Metadata;
  addressType: string;
  ports?: { name?: string | null; protocol?: Protocol; port?: number | null }[] | null;
  endpoints?: Endpoint[] | null;
}

export interface Node {
  metadata: Metadata;
  spec?: { podCIDR?: string; podCIDRs?: string[]; unschedulable?: boolean; taints?: { key: string; effect: string }[] };
  status?: {
    addresses?: { type: string; address: string }[];
    conditions?: Condition[];
    nodeInfo?: { operatingSystem?: string; kubeletVersion?: string; kubeProxyVersion?: string; kernelVersion?: string };
  };
}

export interface Container {
  name: string;
  image?: string;
  restartPolicy?: string;
  ports?: { name?: string; containerPort: number; protocol?: Protocol; hostPort?: number; hostIP?: string }[];
  /** This and the next two are kept for kube-proxy's container alone, without credentials. */
  command?: string[];
  args?: string[];
  volumeMounts?: { name: string; mountPath: string; subPath?: string }[];
}

export interface ContainerState {
  waiting?: { reason?: string; message?: string };
  running?: { startedAt?: string };
  terminated?: { reason?: string; message?: string; exitCode?: number; finishedAt?: string };
}

export interface ContainerStatus {
  name: string;
  ready?: boolean;
  restartCount?: number;
  containerID?: string;
  state?: ContainerState;
  lastState?: ContainerState;
}

export interface Pod {
  metadata: Metadata;
  spec: {
    nodeName?: string;
    hostNetwork?: boolean;
    containers: Container[];
    initContainers?: Container[];
    readinessGates?: { conditionType: string }[];
    /** This and the next are kept for kube-proxy's pod alone. */
    volumes?: { name: string; configMap?: { name?: string; items?: { key: string; path: string }[] } }[];
    imagePullSecrets?: { name: string }[];
  };
  status?: {
    phase?: string;
    reason?: string;
    message?: string;
    podIP?: string;
    podIPs?: { ip: string }[];
    conditions?: Condition[];
    containerStatuses?: ContainerStatus[];
    initContainerStatuses?: ContainerStatus[];
  };
}

export interface Event {
  metadata: Metadata;
  involvedObject: ObjectReference;
  type?: string;
  reason?: string;
  message?: string;
  count?: number;
  lastTimestamp?: string | null;
  eventTime?: string | null;
}

export interface ServiceCidr {
  metadata: Metadata;
  spec?: { cidrs?: string[] };
}

/** Only those that configure kube-proxy or a replacement, without kubeconfigs. */
export interface ConfigMap {
  metadata: Metadata;
  data?: Record<string, string>;
}

export interface ObjectTypes {
  Service: Service;
  EndpointSlice: EndpointSlice;
  Node: Node;
  Pod: Pod;
  Event: Event;
  ServiceCIDR: ServiceCidr;
  ConfigMap: ConfigMap;
}

export type ObjectKind = keyof ObjectTypes;

export const OBJECT_KINDS: readonly ObjectKind[] = [
  'Service',
  'EndpointSlice',
  'Node',
  'Pod',
  'Event',
  'ServiceCIDR',
  'ConfigMap',
];

export const SERVICE_NAME_LABEL = 'kubernetes.io/service-name';

/** `namespace/name`, or the name of a cluster-wide object. */
export function objectKey({ metadata }: { metadata: Metadata }): string {
  return metadata.namespace ? `${metadata.namespace}/${metadata.name}` : metadata.name;
}

/** The `namespace/name` of the Service that a slice belongs to. */
export function serviceKeyOfSlice({ metadata }: EndpointSlice): string | undefined {
  const name = metadata.labels?.[SERVICE_NAME_LABEL];
  return name ? `${metadata.namespace}/${name}` : undefined;
}
