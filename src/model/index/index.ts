// Look-ups in the API's objects. Each is built when it is first used.

import type { Cidr } from '../../base/net/address.ts';
import { parseCidr } from '../../base/net/address.ts';
import type { ClusterObjects } from '../evidence.ts';
import type { EndpointSlice, Service } from '../objects.ts';
import type { ApiCaller } from './api-callers.ts';
import { apiCallersByService } from './api-callers.ts';
import { EventIndex } from './events.ts';
import { NodeIndex } from './nodes.ts';
import { PodIndex } from './pods.ts';
import { ServiceIndex } from './services.ts';
import { WorkloadIndex } from './workloads.ts';

/**
 * Each node is judged against the objects of its own moment, so a run has many views. They share a part of the index
 * for as long as they share the list that it was built from.
 */
const parts = new WeakMap<object, unknown>();
const serviceParts = new WeakMap<Service[], WeakMap<EndpointSlice[], ServiceIndex>>();

function sharedPart<List extends object, Part>(list: List, Index: new (list: List) => Part): Part {
  if (!parts.has(list)) parts.set(list, new Index(list));
  return parts.get(list) as Part;
}

export class ClusterIndex {
  readonly #objects: ClusterObjects;
  #workloads?: WorkloadIndex;
  #apiCallers?: Map<string, ApiCaller[]>;

  constructor(objects: ClusterObjects) {
    this.#objects = objects;
  }

  get services(): ServiceIndex {
    const { Service: services, EndpointSlice: slices } = this.#objects;
    const bySlices = serviceParts.get(services) ?? new WeakMap<EndpointSlice[], ServiceIndex>();
    const index = bySlices.get(slices) ?? ServiceIndex.of(services, slices);
    serviceParts.set(services, bySlices.set(slices, index));
    return index;
  }

  /** Before ServiceCIDR objects the API does not tell the ranges, but they hold at least every cluster IP. */
  get serviceRanges(): Cidr[] {
    const stated = this.#objects.ServiceCIDR.flatMap(({ spec }) => spec?.cidrs ?? []).flatMap(
      (text) => parseCidr(text) ?? [],
    );
    return stated.length > 0 ? stated : this.services.clusterIpSpans;
  }

  get pods(): PodIndex {
    return sharedPart(this.#objects.Pod, PodIndex);
  }

  get workloads(): WorkloadIndex {
    this.#workloads ??= new WorkloadIndex(this.#objects);
    return this.#workloads;
  }

  /** By the `namespace/name` of the Service that is called. */
  get apiCallers(): Map<string, ApiCaller[]> {
    this.#apiCallers ??= apiCallersByService(this.#objects);
    return this.#apiCallers;
  }

  get events(): EventIndex {
    return sharedPart(this.#objects.Event, EventIndex);
  }

  get nodes(): NodeIndex {
    return sharedPart(this.#objects.Node, NodeIndex);
  }
}
