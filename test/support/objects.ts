import { OBJECT_KINDS } from '../../src/model/object-kinds.ts';
import { objectKey, serviceKeyOfSlice } from '../../src/model/objects.ts';

/** A record of the API with the given lists, and nothing else. */
export function clusterRecord(listed = {}, rest = {}) {
  return {
    listed: { ...Object.fromEntries(OBJECT_KINDS.map((kind) => [kind, []])), ...listed },
    origin: 'by-hand',
    changes: [],
    gaps: {},
    ...rest,
  };
}

export function metadata(key, more = {}) {
  const [namespace, name] = key.split('/');
  return { namespace, name, ...more };
}

/** The source as a live run with one named Service would have listed it. */
export async function listingOnly(source, key) {
  const record = await source.cluster();
  const Service = record.listed.Service.filter((service) => objectKey(service) === key);
  const EndpointSlice = record.listed.EndpointSlice.filter((slice) => serviceKeyOfSlice(slice) === key);
  const narrowed = { ...record, listed: { ...record.listed, Service, EndpointSlice }, only: { services: [key] } };
  return { ...source, cluster: async () => narrowed };
}
