import { compareText, groupBy, memoize } from '../../../base/util.ts';
import { type Event, type Metadata, objectKey } from '../../../model/objects.ts';
import type { ClusterView } from '../../../model/view.ts';

const bySubject = memoize((events: Event[]) =>
  groupBy(events, ({ involvedObject: { kind, namespace, name } }) => `${kind} ${namespace}/${name}`),
);

function timeOf(event: Event): string {
  return event.lastTimestamp ?? event.eventTime ?? event.metadata.creationTimestamp ?? '';
}

/** Newest first. Events outlive their object, so those of an earlier namesake are left out. */
export function eventsOf(cluster: ClusterView, kind: 'Pod' | 'Service', object: { metadata: Metadata }): Event[] {
  const { uid } = object.metadata;
  return (bySubject(cluster.objects.Event).get(`${kind} ${objectKey(object)}`) ?? [])
    .filter(({ involvedObject }) => !uid || !involvedObject.uid || involvedObject.uid === uid)
    .sort((left, right) => compareText(timeOf(right), timeOf(left)));
}

const LONGEST_MESSAGE = 400;

/** Probes and providers put whole pages into their messages. */
export function oneLine(message: string | undefined): string {
  const line = (message ?? '').trim().replace(/\s+/g, ' ');
  return line.length > LONGEST_MESSAGE ? `${line.slice(0, LONGEST_MESSAGE)}...` : line;
}

export function quoteEvent({ reason, message }: Event): string {
  return `event ${reason}: ${oneLine(message)}`;
}
