import { groupBy, pushTo } from '../../base/util.ts';
import { type Labels, type ObjectReference, objectKey, type Pod } from '../objects.ts';
import { declaredPorts, hasFinished, isActive, podAddressesOf } from '../pods.ts';
import { type LabelSelector, matchesLabels, matchesSelector } from '../selector.ts';
import { PodAddresses } from './pod-addresses.ts';

/** Some Pods, by their labels. */
export class LabelledPods {
  readonly all: Pod[];
  #byLabelKey?: Map<string, Pod[]>;
  /** Filled one label key at a time, since selectors use few of the keys that Pods carry. */
  readonly #byLabelValue = new Map<string, Map<string | undefined, Pod[]>>();

  constructor(pods: Pod[]) {
    this.all = pods;
  }

  /** The Pods that carry a label key, by its value. */
  byValueOf(key: string): Map<string | undefined, Pod[]> {
    let values = this.#byLabelValue.get(key);
    if (!values) {
      values = groupBy(this.#withLabel(key), (pod) => pod.metadata.labels?.[key]);
      this.#byLabelValue.set(key, values);
    }
    return values;
  }

  /** For a Service's selector. */
  matching(labels: Labels): Pod[] {
    const fewest = Object.entries(labels)
      .map(([key, value]) => this.byValueOf(key).get(value) ?? [])
      .reduce((least, group) => (group.length < least.length ? group : least), this.all);
    return fewest.filter((pod) => matchesLabels(labels, pod.metadata.labels));
  }

  /** For the selector of a NetworkPolicy or a workload. */
  selectedBy(selector: LabelSelector): Pod[] {
    return this.matching(selector.matchLabels ?? {}).filter((pod) => matchesSelector(selector, pod.metadata.labels));
  }

  #withLabel(key: string): Pod[] {
    if (!this.#byLabelKey) {
      this.#byLabelKey = new Map();
      for (const pod of this.all) for (const each in pod.metadata.labels) pushTo(this.#byLabelKey, each, pod);
    }
    return this.#byLabelKey.get(key) ?? [];
  }
}

export class PodIndex extends LabelledPods {
  #byKey?: Map<string, Pod>;
  #byNode?: Map<string | undefined, Pod[]>;
  #byNamespace?: Map<string | undefined, LabelledPods>;
  #byAddress?: Map<string, Pod[]>;
  #podAddresses?: PodAddresses;
  #hostPorts?: Set<number>;
  #metalLbSpeakers?: Pod[];

  /** By `namespace/name`. */
  get(key: string): Pod | undefined {
    this.#byKey ??= new Map(this.all.map((pod) => [objectKey(pod), pod]));
    return this.#byKey.get(key);
  }

  /** The Pod that an endpoint's `targetRef` names. `namespace` is the slice's. */
  referredTo(reference: ObjectReference | undefined, namespace?: string): Pod | undefined {
    if (reference?.kind !== 'Pod') return undefined;
    return this.get(
      objectKey({ metadata: { name: reference.name ?? '', namespace: reference.namespace ?? namespace } }),
    );
  }

  /** Also those that have finished, and those on the host network. */
  onNode(node: string | undefined): Pod[] {
    this.#byNode ??= groupBy(this.all, (pod) => pod.spec.nodeName);
    return this.#byNode.get(node) ?? [];
  }

  /** The addresses in use on the node's pod network. */
  addressesOnNode(node: string): { ip: string; pod: Pod }[] {
    return this.onNode(node)
      .filter((pod) => !pod.spec.hostNetwork && !hasFinished(pod))
      .flatMap((pod) => podAddressesOf(pod).map((ip) => ({ ip, pod })));
  }

  get namespaces(): ReadonlyMap<string | undefined, LabelledPods> {
    this.#byNamespace ??= new Map(
      [...groupBy(this.all, (pod) => pod.metadata.namespace)].map(([name, pods]) => [name, new LabelledPods(pods)]),
    );
    return this.#byNamespace;
  }

  inNamespace(namespace: string | undefined): LabelledPods {
    return this.namespaces.get(namespace) ?? new LabelledPods([]);
  }

  /** The Pod that has this address on the pod network now. One that runs comes before one that is being deleted. */
  withAddress(ip: string): Pod | undefined {
    const holders = this.#showing(ip).filter((pod) => !pod.spec.hostNetwork && !hasFinished(pod));
    return holders.find(isActive) ?? holders[0];
  }

  /** As `withAddress`, or else a finished Pod that had the address. */
  lastWithAddress(ip: string): Pod | undefined {
    return this.withAddress(ip) ?? this.#showing(ip).find((pod) => !pod.spec.hostNetwork);
  }

  /** The unfinished Pods on the host network that share this address of their node. */
  onHostAddress(ip: string): Pod[] {
    return this.#showing(ip).filter((pod) => pod.spec.hostNetwork && !hasFinished(pod));
  }

  get podAddresses(): PodAddresses {
    this.#podAddresses ??= new PodAddresses(this.all);
    return this.#podAddresses;
  }

  /** The numbers of the ports that any Pod maps on its node. */
  get hostPorts(): Set<number> {
    this.#hostPorts ??= new Set(this.all.flatMap(declaredPorts).flatMap(({ hostPort }) => hostPort || []));
    return this.#hostPorts;
  }

  get metalLbSpeakers(): Pod[] {
    this.#metalLbSpeakers ??= this.all.filter(({ metadata: { name, namespace = '', labels = {} } }) => {
      const words = [name, namespace, ...Object.values(labels)].join(' ');
      return words.includes('metallb') && words.includes('speaker');
    });
    return this.#metalLbSpeakers;
  }

  #showing(ip: string): Pod[] {
    if (!this.#byAddress) {
      this.#byAddress = new Map();
      for (const pod of this.all) for (const each of podAddressesOf(pod)) pushTo(this.#byAddress, each, pod);
    }
    return this.#byAddress.get(ip) ?? [];
  }
}
