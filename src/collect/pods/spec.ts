import { DEBUG_POD_PREFIX, ownerMarks } from './ownership.ts';

/** kube-proxy's base image, in its last release that has `conntrack`. */
export const FALLBACK_IMAGE = 'registry.k8s.io/build-image/distroless-iptables:v0.8.6';
export const CONTAINER = 'debug';

export interface PodRequest {
  node: string;
  namespace: string;
  image: string;
  pullPolicy: string;
  pullSecrets?: { name: string }[];
  deadlineSeconds: number;
}

/** What is tried differently after a refusal or a failed start. */
export interface PodVariant {
  withoutResources?: boolean;
  sleeps?: boolean;
}

// Requests of zero fit on any node and under any quota. `nft list table` needs 736 MiB at 10,000 Services.
const RESOURCES = { requests: { cpu: '0', memory: '0' }, limits: { cpu: '1', memory: '1Gi' } };

export function debugPodName(suffix: string): string {
  return DEBUG_POD_PREFIX + suffix;
}

export function debugPodManifest(name: string, request: PodRequest, variant: PodVariant): object {
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, ...ownerMarks() },
    spec: {
      nodeName: request.node,
      hostNetwork: true,
      dnsPolicy: 'Default',
      restartPolicy: 'Never',
      activeDeadlineSeconds: request.deadlineSeconds,
      terminationGracePeriodSeconds: 0,
      automountServiceAccountToken: false,
      // One variable for each of thousands of Services is more than a process can be started with.
      enableServiceLinks: false,
      tolerations: [{ operator: 'Exists' }],
      imagePullSecrets: request.pullSecrets,
      containers: [
        {
          name: CONTAINER,
          image: request.image,
          imagePullPolicy: request.pullPolicy,
          // Some kube-proxy images have no `sleep`. All have this, which waits for input and could commit none of it.
          command: variant.sleeps
            ? ['sleep', String(request.deadlineSeconds)]
            : ['iptables-nft-restore', '--test', '--noflush'],
          stdin: true,
          resources: variant.withoutResources ? undefined : RESOURCES,
          securityContext: {
            runAsUser: 0,
            allowPrivilegeEscalation: false,
            readOnlyRootFilesystem: true,
            capabilities: { drop: ['ALL'], add: ['NET_ADMIN', 'NET_RAW'] },
          },
        },
      ],
    },
  };
}
