import { type Cidr, type Family, familyOf, ipToNumber } from '../../base/net/address.ts';
import { groupBy } from '../../base/util.ts';
import type { Pod } from '../objects.ts';
import { isActive, podAddressesOf } from '../pods.ts';

export interface PodAddress {
  ip: string;
  value: bigint;
  node: string;
}

/** Plugins that ignore a node's pod range hand out blocks of 64 addresses, each with a route of its own. */
const BLOCK_BITS = 6n;
const BLOCKS_PER_NODE = 4;

export function runsOnPodNetwork(pod: Pod): boolean {
  return !pod.spec.hostNetwork && isActive(pod) && pod.status?.phase === 'Running';
}

/** The addresses of running Pods, in order. */
export class PodAddresses {
  readonly #sorted: Map<Family, PodAddress[]>;
  /** One address from each of a node's first few blocks. */
  readonly samples: PodAddress[];

  constructor(pods: Pod[]) {
    const all = pods
      .filter(runsOnPodNetwork)
      .flatMap((pod) => podAddressesOf(pod).map((ip) => ({ ip, value: ipToNumber(ip), node: pod.spec.nodeName ?? '' })))
      .sort((left, right) => Number(left.value - right.value));
    this.#sorted = groupBy(all, ({ ip }) => familyOf(ip));
    this.samples = [...groupBy(all, ({ ip, node }) => `${node} ${familyOf(ip)}`).values()].flatMap((own) =>
      own
        .filter(({ value }, at) => value >> BLOCK_BITS !== (own[at - 1]?.value ?? -1n) >> BLOCK_BITS)
        .slice(0, BLOCKS_PER_NODE),
    );
  }

  firstIn({ family, first, last }: Cidr): PodAddress | undefined {
    const sorted = this.#sorted.get(family) ?? [];
    let [low, high] = [0, sorted.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((sorted[middle] as PodAddress).value < first) low = middle + 1;
      else high = middle;
    }
    const found = sorted[low];
    return found && found.value <= last ? found : undefined;
  }
}
