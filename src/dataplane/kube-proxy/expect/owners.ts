// Finds the ports that a name, a frontend or an address belongs to.

import type { Family } from '../../../base/net/address.ts';
import { pushTo, unique } from '../../../base/util.ts';
import { reachableBackends } from '../plan/plan.ts';
import type { PortId, ServicePortPlan } from '../plan/types.ts';
import { iptablesNames } from '../render/names.ts';
import type { Clues } from './clues.ts';
import type { RuleDestination } from './types.ts';

function destinationKey({ ip = '', protocol, port }: RuleDestination): string {
  return `${ip} ${protocol} ${port}`;
}

const KEYS = {
  label: ({ port }: ServicePortPlan) => [`${port.service}:${port.name}`],
  frontend: ({ port, frontends }: ServicePortPlan) =>
    frontends.map((to) => destinationKey({ ...to, protocol: port.protocol })),
  ip: ({ frontends }: ServicePortPlan) => frontends.flatMap(({ ip }) => ip ?? []),
  endpoint: ({ port, endpoints }: ServicePortPlan) =>
    endpoints.map((to) => destinationKey({ ...to, protocol: port.protocol })),
  healthCheck: ({ healthCheckNodePort }: ServicePortPlan) => (healthCheckNodePort ? [`${healthCheckNodePort}`] : []),
  portChain: ({ port }: ServicePortPlan) => [iptablesNames(port).port],
  endpointChain: (plan: ServicePortPlan) => reachableBackends(plan).map(iptablesNames(plan.port).endpoint),
};

/** Each index is built when first asked, since a healthy node needs none. */
export class Owners {
  private readonly indexes = new Map<keyof typeof KEYS, Map<string, ServicePortPlan[]>>();
  private readonly plans: ServicePortPlan[];
  private readonly family: Family;

  constructor(plans: ServicePortPlan[], family: Family) {
    this.plans = plans;
    this.family = family;
  }

  private find(kind: keyof typeof KEYS, key: string): ServicePortPlan[] {
    let index = this.indexes.get(kind);
    if (!index) {
      index = new Map();
      for (const plan of this.plans) for (const own of KEYS[kind](plan)) pushTo(index, own, plan);
      this.indexes.set(kind, index);
    }
    return index.get(key) ?? [];
  }

  private ids(plans: ServicePortPlan[]): PortId[] {
    return unique(plans).map(({ port: { service, name, protocol, family } }) => ({ service, name, protocol, family }));
  }

  /** More than one when Services claim the same address and port. */
  claimants(destination: RuleDestination): ServicePortPlan[] {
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
    const plans = hairpin ? [] : this.find('ip', destination?.ip ?? '');
    return unique(plans.map(({ port }) => port.service)).length === 1 ? this.ids(plans) : [];
  }
}
