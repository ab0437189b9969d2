import { OBJECT_KINDS } from '../../src/snapshot/objects.ts';

/** A record of the API with the given lists, and nothing else. */
export function clusterRecord(listed = {}, rest = {}) {
  return {
    listed: { ...Object.fromEntries(OBJECT_KINDS.map((kind) => [kind, []])), ...listed },
    changes: [],
    gaps: {},
    ...rest,
  };
}

export function metadata(key, more = {}) {
  const [namespace, name] = key.split('/');
  return { namespace, name, ...more };
}
