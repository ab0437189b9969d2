import { type Cidr, type Family, familyOf, ipToNumber, parseCidr } from '../../base/net/address.ts';
import { groupBy, pushTo } from '../../base/util.ts';
import { isControlPlane, podRangesOf, reportedAddressesOf, zoneOf } from '../nodes.ts';
import type { Node } from '../objects.ts';

export interface PodRange {
  node: Node;
  cidr: Cidr;
}

/** Ranges of one size, by their first address, so that a look-up costs one step for each size in use. */
interface RangesOfSize {
  family: Family;
  hostMask: bigint;
  byFirst: Map<bigint, Node[]>;
}

export class NodeIndex {
  readonly all: Node[];
  readonly byName: Map<string, Node>;
  readonly #podCidrs = new Map<string, Cidr[]>();
  #podRanges?: PodRange[];
  #bySize?: Map<string, RangesOfSize>;
  #byAddress?: Map<string, Node[]>;
  #workersByZone?: Map<string | undefined, Node[]>;

  constructor(nodes: Node[]) {
    this.all = nodes;
    this.byName = new Map(nodes.map((node) => [node.metadata.name, node]));
  }

  /** Those of every node. */
  get podRanges(): PodRange[] {
    this.#podRanges ??= this.all.flatMap((node) => this.podCidrsOf(node.metadata.name).map((cidr) => ({ node, cidr })));
    return this.#podRanges;
  }

  podCidrsOf(name: string): Cidr[] {
    const cidrs =
      this.#podCidrs.get(name) ?? podRangesOf(this.byName.get(name)).flatMap((text) => parseCidr(text) ?? []);
    this.#podCidrs.set(name, cidrs);
    return cidrs;
  }

  /** The nodes whose pod range holds the address: more than one only where ranges overlap. */
  withPodRangeHolding(ip: string): Node[] {
    const [family, value] = [familyOf(ip), ipToNumber(ip)];
    return [...this.#rangesBySize().values()].flatMap(
      (ranges) => (ranges.family === family && ranges.byFirst.get(value & ~ranges.hostMask)) || [],
    );
  }

  /** The nodes that report the address as InternalIP or ExternalIP. Several may share an ExternalIP. */
  withAddress(ip: string): Node[] {
    if (!this.#byAddress) {
      this.#byAddress = new Map();
      for (const node of this.all) {
        for (const each of new Set(reportedAddressesOf(node))) pushTo(this.#byAddress, each, node);
      }
    }
    return this.#byAddress.get(ip) ?? [];
  }

  /** The nodes that clients run on. The hint controller leaves the control plane out too. */
  get workersByZone(): Map<string | undefined, Node[]> {
    if (!this.#workersByZone) {
      const workers = this.all.filter((node) => !isControlPlane(node));
      this.#workersByZone = groupBy(workers.length > 0 ? workers : this.all, (node) => zoneOf(node) || undefined);
    }
    return this.#workersByZone;
  }

  #rangesBySize(): Map<string, RangesOfSize> {
    if (this.#bySize) return this.#bySize;
    this.#bySize = new Map();
    for (const { node, cidr } of this.podRanges) {
      const size = `${cidr.family}/${cidr.prefix}`;
      const ranges = this.#bySize.get(size) ?? {
        family: cidr.family,
        hostMask: cidr.last - cidr.first,
        byFirst: new Map(),
      };
      this.#bySize.set(size, ranges);
      pushTo(ranges.byFirst, cidr.first, node);
    }
    return this.#bySize;
  }
}
