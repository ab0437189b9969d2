// Finds the ports that a name, a frontend or an address belongs to.
import { iptablesNames } from '../modes/names.ts';
import type { Family } from '../net/address.ts';
import { reachableBackends } from '../routes/route.ts';
import type { PortId, Route } from '../routes/types.ts';
import { pushTo, unique } from '../util.ts';
import type { Clues } from './clues.ts';
import type { Destination } from './types.ts';

function destinationKey({ ip = '', protocol, port }: Destination): string {
  return `${ip} ${protocol} ${port}`;
}

const KEYS = {
  label: ({ port }: Route) => [`${port.service}:${port.name}`],
  frontend: ({ port, frontends }: Route) => frontends.map((to) => destinationKey({ ...to, protocol: port.protocol })),
  ip: ({ frontends }: Route) => frontends.flatMap(({ ip }) => ip ?? []),
  endpoint: ({ port, endpoints }: Route) => endpoints.map((to) => destinationKey({ ...to, protocol: port.protocol })),
  healthCheck: ({ healthCheckNodePort }: Route) => (healthCheckNodePort ? [`${healthCheckNodePort}`] : []),
  portChain: ({ port }: Route) => [iptablesNames(port).port],
  endpointChain: (route: Route) => reachableBackends(route).map(iptablesNames(route.port).endpoint),
};

/** Each index is built when first asked, since a healthy node needs none. */
export class Owners {
  private readonly indexes = new Map<keyof typeof KEYS, Map<string, Route[]>>();
  private readonly routes: Route[];
  private readonly family: Family;

  constructor(routes: Route[], family: Family) {
    this.routes = routes;
    this.family = family;
  }

  private find(kind: keyof typeof KEYS, key: string): Route[] {
    let index = this.indexes.get(kind);
    if (!index) {
      index = new Map();
      for (const route of this.routes) for (const own of KEYS[kind](route)) pushTo(index, own, route);
      this.indexes.set(kind, index);
    }
    return index.get(key) ?? [];
  }

  private ids(routes: Route[]): PortId[] {
    return unique(routes).map(({ port: { service, name, protocol, family } }) => ({ service, name, protocol, family }));
  }

  /** More than one when Services claim the same address and port. */
  claimants(destination: Destination): Route[] {
    const exact = this.find('frontend', destinationKey(destination));
    return exact.length > 0 ? exact : this.find('frontend', destinationKey({ ...destination, ip: undefined }));
  }

  ofIptablesChain(name: string): PortId[] {
    return this.ids(this.find(name.startsWith('KUBE-SEP-') ? 'endpointChain' : 'portChain', name.slice(-16)));
  }

  /** Also for a port that no longer exists. */
  ofName(named: Clues['named']): PortId[] {
    if (!named) return [];
    const known = this.ids(this.find('label', `${named.service}:${named.name}`));
    return known.length > 0 ? known : [{ ...named, protocol: named.protocol ?? 'TCP', family: this.family }];
  }

  ofMatch({ destination, hairpin, healthCheckPort, ip }: Clues): PortId[] {
    if (healthCheckPort) return this.ids(this.find('healthCheck', `${healthCheckPort}`));
    if (!destination) return this.ids(this.find('ip', ip ?? ''));
    return this.ids(hairpin ? this.find('endpoint', destinationKey(destination)) : this.claimants(destination));
  }

  /** For a port that the address does not have: its Service, if it is one Service's alone. */
  ofAddress({ destination, hairpin }: Clues): PortId[] {
    const routes = hairpin ? [] : this.find('ip', destination?.ip ?? '');
    return unique(routes.map(({ port }) => port.service)).length === 1 ? this.ids(routes) : [];
  }
}
