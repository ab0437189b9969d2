import { withoutCredentials } from '../../../base/credentials.ts';
import { logFileOf, proxyContainer, proxyContainerStatus } from '../../../dataplane/kube-proxy/discover/pod.ts';
import type { Pod } from '../../../model/objects.ts';
import { type ApiClient, podPath, statusMessage } from '../api/client.ts';
import { ApiError, apiGap } from '../api/errors.ts';
import { seconds, within } from '../time.ts';
import type { ReadingBuilder } from './evidence.ts';

const TAIL_LINES = 1000;
const MAX_BYTES = 4 * 1024 * 1024;
const TIMEOUT_MS = 10_000;

export async function readLogs(
  api: ApiClient,
  pod: Pod | undefined,
  evidence: ReadingBuilder,
  parent: AbortSignal,
): Promise<void> {
  if (!pod) {
    const reason = "No kube-proxy pod was found on the node. If kube-proxy runs as a process, see the node's own logs.";
    return evidence.fill(['proxy-log', 'proxy-log-previous'], { reasonCode: 'no-proxy-pod', reason });
  }
  const file = logFileOf(pod);
  if (file) {
    const reason = `kube-proxy writes its log to ${file} on the node, which is not read. Save it, and give it with --from.`;
    return evidence.fill(['proxy-log', 'proxy-log-previous'], { reasonCode: 'not-collected', reason });
  }
  const { name, namespace = '' } = pod.metadata;
  const read = async (kind: 'proxy-log' | 'proxy-log-previous'): Promise<void> => {
    const query = {
      container: proxyContainer(pod)?.name,
      previous: kind !== 'proxy-log',
      tailLines: TAIL_LINES,
      limitBytes: MAX_BYTES,
    };
    try {
      const reason = new Error(`no answer within ${seconds(TIMEOUT_MS)}`);
      const { status, text } = await within({ ms: TIMEOUT_MS, reason, parent }, (signal) =>
        api.once(`${podPath(namespace, name)}/log`, { query, signal }),
      );
      if (status !== 200)
        throw new ApiError(status, statusMessage(text)?.replaceAll(name, 'POD') ?? `HTTP status ${status}`);
      evidence.add(kind, withoutCredentials(text));
    } catch (error) {
      evidence.gaps[kind] = apiGap(error, `read kube-proxy's log in namespace ${namespace}`);
    }
  };
  const restarted = Boolean(proxyContainerStatus(pod)?.restartCount);
  if (!restarted) evidence.add('proxy-log-previous', '');
  await Promise.all([read('proxy-log'), restarted && read('proxy-log-previous')]);
}
