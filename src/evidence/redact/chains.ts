// kube-proxy's chain names are hashes of names and addresses, so each is computed again from their replacements.

import { canonicalIp } from '../../base/net/address.ts';
import { formatSocket, PROTOCOLS, type SocketAddress } from '../../base/net/socket.ts';
import { hashOf, nftName } from '../../dataplane/kube-proxy/render/names.ts';
import type { ClusterRecord } from '../../model/evidence.ts';
import { objectKey, serviceKeyOfSlice } from '../../model/objects.ts';
import type { Names } from './names.ts';
import { versionsOf } from './objects.ts';

const HASHED_CHAIN = /^(KUBE-(?:SVC|SVL|EXT|XLB|FW|SEP)-)([A-Z2-7]{16})$/;
const NFT_CHAIN = /^((?:service|local|external|firewall|endpoint|affinity)-)([A-Z2-7]{8}-(.*))$/;
const NFT_BASE = /^([^/]+\/[^/]+)\/(tcp|udp|sctp)\/([^/_]*)(?:__([\da-f.]+)\/(\d+))?$/;

/** An endpoint before and after. kube-proxy orders endpoints by this text. */
export interface MovedEndpoint {
  before: string;
  after: string;
}

interface Renamed {
  suffix: string;
  endpoint?: MovedEndpoint | undefined;
}

export class ChainNames {
  readonly #names: Names;
  /** By what follows the prefix. */
  readonly #known = new Map<string, Renamed>();
  readonly #learned = new Set<string>();

  constructor(record: ClusterRecord, names: Names) {
    this.#names = names;
    for (const service of versionsOf(record, 'Service')) {
      for (const { name = '', protocol = 'TCP' } of service.spec.ports ?? [])
        this.learn(objectKey(service), name, protocol);
    }
    for (const slice of versionsOf(record, 'EndpointSlice')) {
      const ips = (slice.endpoints ?? []).flatMap(({ addresses }) => canonicalIp(addresses[0] ?? '') ?? []);
      for (const { name, protocol = 'TCP', port } of slice.ports ?? []) {
        for (const ip of port ? ips : [])
          this.learn(serviceKeyOfSlice(slice) ?? '', name ?? '', protocol, { ip, port: port as number });
      }
    }
  }

  learn(service: string, portName: string, protocol: string, endpoint?: SocketAddress): void {
    const spell = (key: string, name: string, at: SocketAddress | undefined): [iptables: string, nftables: string] => [
      `${key}${name && `:${name}`}${protocol.toLowerCase()}${at ? formatSocket(at) : ''}`,
      `${key}/${protocol.toLowerCase()}/${name}${at ? `__${at.ip.replaceAll(':', '.')}/${at.port}` : ''}`,
    ];
    const before = spell(service, portName, endpoint);
    if (this.#learned.has(before[1])) return;
    this.#learned.add(before[1]);
    const moved = endpoint && { ip: this.#names.addresses.ip(endpoint.ip), port: endpoint.port };
    const after = spell(this.#names.name(service), this.#names.name(portName), moved);
    const both = endpoint && moved && { before: formatSocket(endpoint), after: formatSocket(moved) };
    this.#known.set(hashOf(before[0], 16), { suffix: hashOf(after[0], 16), endpoint: both });
    this.#known.set(nftName(before[1]), { suffix: nftName(after[1]), endpoint: both });
  }

  /** Rules may outlive their objects. Then only a comment says what a chain was for. */
  learnFromComment(comment: string, endpoint?: SocketAddress): void {
    const [, service, portName = ''] = /([a-z\d-]+\/[a-z\d-]+)(?::([a-z\d-]+))?/.exec(comment) ?? [];
    if (service) for (const protocol of PROTOCOLS) this.learn(service, portName, protocol, endpoint);
  }

  #find(name: string): [prefix: string, renamed: Renamed] | undefined {
    const [, prefix, suffix = '', base] = HASHED_CHAIN.exec(name) ?? NFT_CHAIN.exec(name) ?? [];
    if (!prefix) return undefined;
    const [, service, protocol = '', portName = '', dotted, port] =
      (!this.#known.has(suffix) && NFT_BASE.exec(base ?? '')) || [];
    const ip = dotted && (canonicalIp(dotted) ?? canonicalIp(dotted.replaceAll('.', ':')));
    if (service) this.learn(service, portName, protocol, ip ? { ip, port: Number(port) } : undefined);
    // A hash that was kept would let someone confirm a guessed name.
    const unknown = (): string => hashOf(this.#names.digest(suffix).toString('hex'), base === undefined ? 16 : 8);
    return [
      prefix,
      this.#known.get(suffix) ?? { suffix: base === undefined ? unknown() : `${unknown()}-${this.#names.name(base)}` },
    ];
  }

  /** Undefined for a name that holds no hash. */
  hashed(name: string): string | undefined {
    const found = this.#find(name);
    return found && found[0] + found[1].suffix;
  }

  /** Any chain's or set's name. */
  rename(name: string): string {
    return (
      this.hashed(name) ??
      (name.startsWith('KUBE-6-') ? `KUBE-6-${this.#names.name(name.slice(7))}` : this.#names.name(name))
    );
  }

  /** A rule's comment, which may name a chain. A small number that stands alone is a count. */
  comment(text: string): string {
    return text.replace(/[^\s"]+/g, (piece) => (/^\d{1,2}$/.test(piece) ? piece : this.rename(piece)));
  }

  endpointOf(name: string): MovedEndpoint | undefined {
    return this.#find(name)?.[1].endpoint;
  }
}

/**
 * Which endpoint belongs at each place, now that their addresses sort differently. Endpoints that were out of order
 * are left as they were.
 */
export function newOrder(endpoints: (MovedEndpoint | undefined)[]): number[] {
  const places = endpoints.map((_, index) => index);
  const wasSorted = endpoints.every((each, index) => each && each.before >= (endpoints[index - 1]?.before ?? ''));
  const after = (index: number): string => endpoints[index]?.after ?? '';
  return wasSorted ? places.sort((left, right) => (after(left) < after(right) ? -1 : 1)) : places;
}
