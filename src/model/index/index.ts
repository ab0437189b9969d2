// Look-ups in the API's objects. Each is built when it is first used.
import type { ClusterObjects } from '../evidence.ts';
import type { ApiCaller } from './api-callers.ts';
import { apiCallersByService } from './api-callers.ts';
import { EventIndex } from './events.ts';
import { NodeIndex } from './nodes.ts';
import { PodIndex } from './pods.ts';
import { WorkloadIndex } from './workloads.ts';

/**
 * Each node is judged against the objects of its own moment, so a run has many views. They share a part of the index
 * for as long as they share the list that it was built from.
 */
const parts = new WeakMap<object, unknown>();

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
