// A mesh's proxy takes a pod's TCP connections inside the pod, picks a backend itself, and dials that pod's address.
import { objectKey, type Pod } from '../../model/objects.ts';
import { execArguments } from './agents.ts';
import type { Carrier } from './types.ts';

/** Istio's node agent sets it once the pod's traffic is redirected. */
export const AMBIENT_ANNOTATION = 'ambient.istio.io/redirection';

export function meshOf(pod: Pod): Carrier | undefined {
  const { spec, metadata } = pod;
  const takes = 'TCP from this pod';
  const names = [...spec.containers, ...(spec.initContainers ?? [])].map(({ name }) => name);
  const has = (container: string): string => `Pod ${objectKey(pod)} has the container ${container}`;
  if (names.includes('istio-proxy')) {
    const inspect = execArguments(pod, ['istio-proxy', 'pilot-agent', 'request', 'GET', 'clusters']);
    return { name: "Istio's sidecar", takes, evidence: has('istio-proxy'), inspect };
  }
  if (names.includes('linkerd-proxy')) {
    const inspect = ['-n', metadata.namespace ?? '', 'logs', metadata.name, '-c', 'linkerd-proxy', '--tail=100'];
    return { name: "Linkerd's sidecar", takes, evidence: has('linkerd-proxy'), inspect };
  }
  if (metadata.annotations?.[AMBIENT_ANNOTATION] !== 'enabled') return undefined;
  return {
    name: "Istio's ztunnel",
    takes,
    evidence: `Pod ${objectKey(pod)} has the annotation ${AMBIENT_ANNOTATION}: enabled`,
    inspect: ['-n', 'istio-system', 'logs', '-l', 'app=ztunnel', '--tail=100'],
  };
}
