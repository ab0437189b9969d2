// Gathers API objects from kubectl's JSON and YAML, and works out how much of the cluster they cover.

import { DoctorError, messageOf } from '../../base/errors.ts';
import { PROTOCOLS } from '../../base/net/socket.ts';
import { listed, sortedUnique } from '../../base/util.ts';
import type { ClusterObjects, ClusterRecord, Gap } from '../../model/evidence.ts';
import {
  OBJECT_KINDS,
  type ObjectKind,
  type ObjectTypes,
  objectKey,
  type Service,
  serviceKeyOfSlice,
} from '../../model/objects.ts';
import { type DumpSection, placeOf } from '../detect/section.ts';
import { isRecord } from '../objects/shape.ts';
import { slimObject } from '../objects/slim.ts';
import { documentsOf } from './documents.ts';
import { addressesToMirror } from './endpoints.ts';

const RESOURCES: Record<ObjectKind, [plural: string, names: RegExp]> = {
  Service: ['services', /\b(services|svcs?)\b/],
  EndpointSlice: ['endpointslices', /\b(endpoint ?slices?|slices)\b/],
  Node: ['nodes', /\bnodes\b/],
  Pod: ['pods', /\bpods\b/],
  Event: ['events', /\bevents\b/],
  ServiceCIDR: ['servicecidrs', /\bservicecidrs?\b/],
  ConfigMap: ['configmaps', /\bconfigmaps\b/],
};

const isKind = (kind: unknown): kind is ObjectKind => OBJECT_KINDS.includes(kind as ObjectKind);

/** Other API groups reuse these kinds' names, as Knative does with Service. */
const OWN_GROUPS = /^(v1|discovery\.k8s\.io\/v1|networking\.k8s\.io\/\w+)$/;

const WANTED = new RegExp(
  `\\b(kind["']?: *["']?(${OBJECT_KINDS.join('|')}|Endpoints|\\w*List)\\b|(items|serverVersion)["']?:)`,
);

const letters = (text: unknown): string =>
  String(text)
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[^a-z]/g, '');

/** The API server would have refused these, and read as they are they would make healthy rules look wrong. */
function requireValid(object: ObjectTypes[ObjectKind]): void {
  const { namespace = 'default' } = object.metadata;
  if (!/^[a-z\d-]+$/.test(namespace)) throw new Error(`"${namespace}" is not a namespace's name`);
  const ports = 'addressType' in object ? object.ports : (object as Partial<Service>).spec?.ports;
  const odd = ports?.find(({ protocol = 'TCP' }) => !PROTOCOLS.includes(protocol));
  if (odd) throw new Error(`"${odd.protocol}" is not TCP, UDP or SCTP`);
}

export class ObjectCollector {
  readonly #objects = new Map<ObjectKind, Map<string, ObjectTypes[ObjectKind]>>();
  readonly #gaps: ClusterRecord['gaps'] = {};
  #serverVersion: string | undefined;
  #servicesWereListed = false;
  #slicesCameWithServices = false;
  /** The ready addresses of Endpoints objects that ask to be mirrored, by `namespace/name`. */
  readonly #mirrored = new Map<string, string[]>();

  /** Returns whether the section held anything of use. */
  addSection(section: DumpSection): boolean {
    // A kubeconfig or a Helm template that lies beside the evidence need not even be valid.
    if (!section.lines.some((line) => WANTED.test(line))) return false;
    if (section.flaw) {
      throw new DoctorError('bad-input', `${placeOf(section)}: ${section.flaw.cause}`, 'Save the objects unfiltered.');
    }
    const useful = documentsOf(section).map((document) => this.add(document, section.file, section.command));
    return useful.includes(true);
  }

  /** Takes an object, a list or an array. Returns whether it held anything of use. */
  add(document: unknown, file: string, command?: string): boolean {
    const list = Array.isArray(document) ? { items: document } : document;
    if (!isRecord(list)) return false;
    if (isRecord(list.serverVersion)) {
      this.#serverVersion = String(list.serverVersion.gitVersion);
      return true;
    }
    if (list.kind === 'Endpoints') return this.#addEndpoints(list, file);
    if (!('items' in list)) return this.#addObject(list, list.kind, file);
    const items: unknown[] = Array.isArray(list.items) ? list.items : [];
    const itemKind = String(list.kind).replace(/List$/, '');
    const words = (command ?? file.split(/[\\/]/).at(-1) ?? '').toLowerCase().replace(/[^a-z]+/g, ' ');
    const named = items.length === 0 || command ? OBJECT_KINDS.filter((kind) => RESOURCES[kind][1].test(words)) : [];
    const kinds = new Set(isKind(itemKind) ? [itemKind] : named);
    let hasEndpoints = false;
    for (const item of items) {
      if (!isRecord(item)) continue;
      const kind = item.kind ?? itemKind;
      if ('items' in item) this.add(item, file);
      else if (kind === 'Endpoints') hasEndpoints = this.#addEndpoints(item, file);
      else if (this.#addObject(item, kind, file)) kinds.add(kind as ObjectKind);
    }
    for (const kind of kinds) {
      this.#ofKind(kind);
      if (!isRecord(list.metadata) || !list.metadata.continue) continue;
      const reason = `${file} holds only one page of the list. Save it with kubectl get, which fetches every page.`;
      this.#gaps[kind] = { reasonCode: 'truncated', reason };
    }
    this.#servicesWereListed ||= kinds.has('Service');
    this.#slicesCameWithServices ||= kinds.has('Service') && kinds.has('EndpointSlice');
    return kinds.size > 0 || hasEndpoints;
  }

  #ofKind(kind: ObjectKind): Map<string, ObjectTypes[ObjectKind]> {
    if (!this.#objects.has(kind)) this.#objects.set(kind, new Map());
    return this.#objects.get(kind) as Map<string, ObjectTypes[ObjectKind]>;
  }

  #addObject(raw: Record<string, unknown>, kind: unknown, file: string): boolean {
    const meant = isKind(kind) ? undefined : OBJECT_KINDS.find((each) => letters(each) === letters(kind));
    if (meant) throw new DoctorError('bad-input', `${file}: the kind "${kind}" should be ${meant}`);
    if (!isKind(kind) || !OWN_GROUPS.test(String(raw.apiVersion ?? 'v1'))) return false;
    let object: ObjectTypes[ObjectKind];
    try {
      object = slimObject(kind, raw);
      requireValid(object);
    } catch (error) {
      const name = isRecord(raw.metadata) ? ` ${raw.metadata.name}` : '';
      throw new DoctorError('bad-input', `${file}: ${kind}${name}: ${messageOf(error)}`);
    }
    if (kind !== 'Node' && kind !== 'ServiceCIDR') object.metadata.namespace ??= 'default';
    const known = this.#ofKind(kind);
    const key = objectKey(object);
    // A manifest that was never applied has no version, and yields to the real object.
    const isOlder = Number(object.metadata.resourceVersion ?? 0) < Number(known.get(key)?.metadata.resourceVersion);
    if (!isOlder) known.set(key, object);
    return true;
  }

  #addEndpoints(raw: Record<string, unknown>, file: string): true {
    try {
      this.#mirrored.set(...addressesToMirror(raw));
    } catch (error) {
      throw new DoctorError('bad-input', `${file}: Endpoints: ${messageOf(error)}`);
    }
    return true;
  }

  objects(): ClusterObjects {
    for (const [key, addresses] of this.#mirrored) {
      const service = this.#objects.get('Service')?.get(key) as Service | undefined;
      if (service && addresses.length > 0) service.addressesToMirror = addresses;
    }
    const entries = OBJECT_KINDS.map((kind) => [kind, [...(this.#objects.get(kind)?.values() ?? [])]]);
    return Object.fromEntries(entries) as ClusterObjects;
  }

  /** For files that were saved by hand, where nothing states what was asked for. */
  record(notes: string[]): ClusterRecord {
    const objects = this.objects();
    const gaps = { ...this.#gaps };
    for (const kind of OBJECT_KINDS) {
      const reason = `The evidence holds no ${kind}s. Add the output of \`kubectl get ${RESOURCES[kind][0]} -A -o json\`.`;
      if (!this.#objects.has(kind)) gaps[kind] = { reasonCode: 'not-collected', reason };
    }
    const only =
      ownerOfAllSlices(objects, this.#slicesCameWithServices) ?? coveredPart(objects, this.#servicesWereListed);
    if (only) {
      const part = only.services ? listed(only.services) : `namespace ${listed(only.namespaces ?? [])}`;
      notes.push(
        `The saved objects cover only ${part}, so nothing is said of other Services. Save them with -A for all.`,
      );
    }
    const podGap = gaps.Pod ?? missingPods(objects);
    if (podGap) gaps.Pod = podGap;
    return { listed: objects, changes: [], gaps, only, serverVersion: this.#serverVersion };
  }
}

/** Every cluster has this Service and a slice for it, so a list without it is not the whole cluster's. */
const API_SERVICE = 'default/kubernetes';

/** Slices are often saved for one Service, by its label. That must not read as other Services without endpoints. */
function ownerOfAllSlices(
  { Service: services, EndpointSlice: slices }: ClusterObjects,
  cameWithServices: boolean,
): ClusterRecord['only'] {
  const owners = new Set(slices.map(serviceKeyOfSlice));
  const [owner] = owners;
  const keys = services.map(objectKey);
  if (owners.size !== 1 || !owner || owner === API_SERVICE || !keys.includes(owner)) return undefined;
  // One command that gave both kinds would have given the API's slice with its Service.
  return cameWithServices && !keys.includes(API_SERVICE) ? undefined : { services: [owner] };
}

function coveredPart(
  { Service: services, EndpointSlice: slices }: ClusterObjects,
  wereListed: boolean,
): ClusterRecord['only'] {
  const namespacesOf = (objects: { metadata: { namespace?: string } }[]): string[] =>
    sortedUnique(objects.map(({ metadata }) => metadata.namespace ?? ''));
  if (services.length === 0) return undefined;
  if (!services.some((service) => objectKey(service) === API_SERVICE) || (!wereListed && services.length === 1)) {
    // Names and selectors give a list too, so it need not be the whole of its namespaces.
    return { services: services.map(objectKey).sort() };
  }
  const ofSlices = namespacesOf(slices);
  const lacksOthers = ofSlices.length === 1 && !slices.some((slice) => serviceKeyOfSlice(slice) === API_SERVICE);
  return lacksOthers ? { namespaces: ofSlices } : undefined;
}

/** People often save kube-proxy's Pods alone. That must not read as Services without Pods. */
function missingPods({ Pod: pods, EndpointSlice: slices }: ClusterObjects): Gap | undefined {
  const saved = new Set(pods.map(({ metadata }) => metadata.namespace));
  if (saved.size !== 1) return undefined;
  const slice = slices.find(
    ({ metadata, endpoints }) =>
      !saved.has(metadata.namespace) && endpoints?.some(({ targetRef }) => targetRef?.kind === 'Pod'),
  );
  const reason = `Pods were saved for namespace ${[...saved][0]} but not for ${slice?.metadata.namespace}. Save them with -A.`;
  return slice && { reasonCode: 'filtered', reason };
}
