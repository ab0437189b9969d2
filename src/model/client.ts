// What `--client` may name.
import type { WorkloadKind } from './objects.ts';

export interface ClientName {
  kind: 'Pod' | WorkloadKind;
  namespace: string | undefined;
  name: string;
}

const KIND_WORDS: [RegExp, ClientName['kind']][] = [
  [/^(pods?|po)$/, 'Pod'],
  [/^(deploy|deployments?)(\.apps)?$/, 'Deployment'],
  [/^(sts|statefulsets?)(\.apps)?$/, 'StatefulSet'],
  [/^(ds|daemonsets?)(\.apps)?$/, 'DaemonSet'],
  // `jobs` alone is a common name for a namespace.
  [/^(job|jobs?\.batch)$/, 'Job'],
];

const kindOf = (word = ''): ClientName['kind'] | undefined => KIND_WORDS.find(([words]) => words.test(word))?.[1];

/** `NAME`, `NAMESPACE/NAME`, `KIND/NAME`, `KIND/NAMESPACE/NAME` or `NAMESPACE/KIND/NAME`. */
export function parseClientName(text: string): ClientName {
  const parts = text.split('/');
  const name = parts.pop() as string;
  const at = parts.findIndex((part) => kindOf(part));
  const kind = at < 0 ? undefined : kindOf(parts.splice(at, 1)[0]);
  return { kind: kind ?? 'Pod', namespace: parts.join('/') || undefined, name };
}
