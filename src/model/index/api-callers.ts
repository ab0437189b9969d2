// The Services that the API server itself calls: for admission webhooks, and for aggregated APIs.
import { groupBy } from '../../base/util.ts';
import type { ClusterObjects } from '../evidence.ts';
import { type ServiceReference, WEBHOOK_KINDS } from '../objects.ts';

export interface ApiCaller {
  kind: (typeof WEBHOOK_KINDS)[number] | 'APIService';
  name: string;
  /** `namespace/name`. */
  service: string;
  port: number;
  /** False for a webhook with `failurePolicy: Ignore`, which the API server skips when it cannot reach it. */
  required: boolean;
}

function callTo(reference: ServiceReference | undefined): Pick<ApiCaller, 'service' | 'port'>[] {
  return reference?.name ? [{ service: `${reference.namespace}/${reference.name}`, port: reference.port ?? 443 }] : [];
}

export function apiCallersByService(objects: ClusterObjects): Map<string, ApiCaller[]> {
  const webhooks = WEBHOOK_KINDS.flatMap((kind) =>
    objects[kind].flatMap(({ metadata: { name }, webhooks = [] }) =>
      webhooks.flatMap(({ clientConfig, failurePolicy }) =>
        callTo(clientConfig?.service).map(
          (call): ApiCaller => ({ kind, name, ...call, required: failurePolicy !== 'Ignore' }),
        ),
      ),
    ),
  );
  const apis = objects.APIService.flatMap(({ metadata: { name }, spec }) =>
    callTo(spec?.service).map((call): ApiCaller => ({ kind: 'APIService', name, ...call, required: true })),
  );
  return groupBy([...webhooks, ...apis], ({ service }) => service);
}
