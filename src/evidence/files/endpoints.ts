// kube-proxy ignores Endpoints objects. They matter only for what the control plane should copy into slices.
import { type Metadata, objectKey } from '../../model/objects.ts';
import { pickerOf } from '../objects/shape.ts';

interface Endpoints {
  metadata: Metadata;
  subsets?: { addresses?: { ip: string }[] }[];
}

const pickEndpoints = pickerOf({
  'metadata!': { 'name!': 'string', namespace: 'string', labels: 'map', annotations: 'map' },
  subsets: [{ addresses: [{ 'ip!': 'string' }] }],
});

const SKIP_LABEL = 'endpointslice.kubernetes.io/skip-mirror';
/** Marks a leader election lock, which is not mirrored either. */
const LEADER_ANNOTATION = 'control-plane.alpha.kubernetes.io/leader';

/** The Service's key, and its ready addresses unless mirroring is turned off. */
export function addressesToMirror(raw: unknown): [key: string, addresses: string[]] {
  const { metadata, subsets = [] } = pickEndpoints(raw) as Endpoints;
  const isSkipped = metadata.labels?.[SKIP_LABEL] === 'true' || metadata.annotations?.[LEADER_ANNOTATION] !== undefined;
  const ready = subsets.flatMap(({ addresses = [] }) => addresses.map(({ ip }) => ip));
  return [objectKey({ metadata: { ...metadata, namespace: metadata.namespace ?? 'default' } }), isSkipped ? [] : ready];
}
