// A pod that gets no network stays in ContainerCreating, and only its Events say why.
import type { Event } from '../../../model/objects.ts';
import type { ApiClient } from '../api/client.ts';
import { lastLine, NodeFailure } from '../failure.ts';

/** A network plugin that is only starting, or waits for an address, gets this long. */
export const SANDBOX_PATIENCE_MS = 8000;

/** By now the kubelet has tried again. That leaves no second Event when it cannot even remove the first sandbox. */
const RETRIED_MS = 20_000;

const isAboutNetwork = ({ reason, message = '' }: Event): boolean =>
  reason === 'NetworkNotReady' ||
  (reason === 'FailedCreatePodSandBox' && /network|\bcni\b/i.test(message) && !/sandbox image/.test(message));

/**
 * Undefined unless the network failed twice, since a plugin may only be fetching more addresses. Also once the
 * pod has got one, or when Events may not be listed.
 */
export async function sandboxFailure(
  api: ApiClient,
  namespace: string,
  pod: string,
  signal: AbortSignal,
  waitedMs = 0,
): Promise<NodeFailure | undefined> {
  const query = { fieldSelector: `involvedObject.name=${pod}` };
  const { items } = await api
    .json<{ items: Event[] }>(`/api/v1/namespaces/${namespace}/events`, { query, signal })
    .catch(() => ({ items: [] }));
  const failures = items.filter(isAboutNetwork);
  const times = failures.reduce((sum, { count = 1 }) => sum + count, 0);
  if (
    times < (waitedMs < RETRIED_MS ? 2 : 1) ||
    items.some(({ reason }) => reason === 'Pulling' || reason === 'Pulled')
  )
    return undefined;
  const said = lastLine((failures.at(-1)?.message ?? '').replace(/^.*for sandbox "\w+": /s, ''));
  return new NodeFailure('no-pod-network', `The kubelet could not give the probe pod a network: ${said}.`);
}
