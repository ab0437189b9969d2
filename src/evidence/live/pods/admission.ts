// Admission may rewrite a pod as it is created. One that is not what was asked for shows another node or namespace.
import { listed } from '../../../base/util.ts';
import type { Pod } from '../../../model/objects.ts';
import { lastLine, NodeFailure } from '../failure.ts';

/** A pod as the API server has it, not slimmed. */
export type RawPod = Pod & { spec: { hostPID?: boolean; hostUsers?: boolean } };

const CANNOT_START = /^(Err|ImagePull|InvalidImage|ImageInspect|CreateContainer|RunContainer|CrashLoop)/;
const WAY_OUT = 'Exempt the pod from that webhook or policy, or give --debug-namespace with an exempt namespace.';

const onOrOff = (value: boolean | undefined): string => (value ? 'on' : 'off');

/** Only changes that would make a reading wrong, or lose track of the pod. A rewritten image or limits do neither. */
export function harmfulChanges({ metadata, spec }: RawPod, admitted: RawPod): string[] {
  const got = admitted.spec;
  const lostMarks = (['labels', 'annotations'] as const).flatMap((field) =>
    Object.entries(metadata[field] ?? {})
      .filter(([key, value]) => admitted.metadata[field]?.[key] !== value)
      .map(([key]) => `changed the ${field.slice(0, -1)} ${key}`),
  );
  // `Default` is asked for where the pod's resolver is of no interest.
  const resolverMatters = spec.dnsPolicy !== undefined && spec.dnsPolicy !== 'Default';
  return [
    Boolean(got.hostNetwork) !== Boolean(spec.hostNetwork) && `turned hostNetwork ${onOrOff(got.hostNetwork)}`,
    got.nodeName !== spec.nodeName && (got.nodeName ? 'changed nodeName to another node' : 'removed nodeName'),
    spec.hostPID && !got.hostPID && 'turned hostPID off',
    got.hostUsers === false && 'turned hostUsers off',
    resolverMatters && got.dnsPolicy !== spec.dnsPolicy && `changed dnsPolicy to ${got.dnsPolicy}`,
    // A sandbox such as gVisor or Kata has a kernel of its own.
    got.runtimeClassName !== spec.runtimeClassName && `set runtimeClassName to ${got.runtimeClassName}`,
    ...spec.containers.map(
      ({ name }) => !got.containers.some((each) => each.name === name) && `removed the container ${name}`,
    ),
    ...lostMarks,
  ].filter((change) => typeof change === 'string');
}

export function mutationFailure(asked: RawPod, admitted: RawPod): NodeFailure | undefined {
  const changes = harmfulChanges(asked, admitted);
  if (changes.length === 0) return undefined;
  return new NodeFailure(
    'pod-mutated',
    `Admission ${listed(changes, 5)} in the debug pod, so it was not used. ${WAY_OUT}`,
  );
}

/**
 * Our pods have no init container, so any was injected, and ours waits for it. One that is still at work counts only
 * `atTimeout`. An injected ordinary container holds nothing up.
 */
export function injectedFailure({ status }: Pod, atTimeout = false): NodeFailure | undefined {
  for (const { name, state = {}, ready } of status?.initContainerStatuses ?? []) {
    const { waiting, terminated } = state;
    if (ready || terminated?.exitCode === 0) continue;
    const stuck = waiting && CANNOT_START.test(waiting.reason ?? '');
    if (!stuck && !terminated && !atTimeout) return undefined;
    const cause = terminated
      ? `failed with exit code ${terminated.exitCode}`
      : stuck
        ? `cannot start (${waiting.reason}: ${lastLine(waiting.message ?? 'no message')})`
        : 'did not finish in time';
    return new NodeFailure(
      'pod-mutated',
      `Admission added the container ${name} to the debug pod, and it ${cause}. ${WAY_OUT}`,
    );
  }
  return undefined;
}
