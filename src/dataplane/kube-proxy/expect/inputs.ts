import { FAMILIES, type Family } from '../../../base/net/address.ts';
import type { IptablesBackend, Ruleset } from '../../../kernel/types.ts';
import type { Node } from '../../../model/objects.ts';
import type { ProxyMode } from '../config/types.ts';
import { type Behaviour, behaviourOf } from '../plan/behaviour.ts';
import type { ProxiedPort } from '../plan/types.ts';
import { familyRules, hasProxyRules } from './actual.ts';
import { unreadParts } from './gaps.ts';
import type { ExpectationContext } from './types.ts';

/** The inputs for generating and comparing one IP family's rules on one node. */
export interface FamilyInputs extends ExpectationContext {
  mode: ProxyMode;
  family: Family;
  behaviour: Behaviour;
  node: Node | undefined;
  ports: ProxiedPort[];
  /** This family's rules in kube-proxy's mode and backend. */
  found: Ruleset;
  dualStack: boolean;
}

/** One for each family that has Services or rules. */
export function familyInputsOf(
  { cluster, state, profile, knowsNoLocalEndpoints }: ExpectationContext,
  backend: IptablesBackend | undefined,
): FamilyInputs[] {
  const mode = profile.mode ?? 'iptables';
  const behaviour = behaviourOf(profile.release, profile.config.featureGates);
  const node = cluster.nodes.get(state.node);
  const all = FAMILIES.map((family) => {
    const found = familyRules(state.rules, mode, family, backend);
    return {
      cluster,
      state,
      profile,
      knowsNoLocalEndpoints,
      mode,
      family,
      behaviour,
      node,
      ports: cluster.services.portsOfFamily(family),
      found,
    };
  });
  const active = all.filter((inputs) => inputs.ports.length > 0 || hasProxyRules(inputs.found));
  // kube-proxy counts as single-stack only if the other family's dump is whole and has none of its rules.
  const dualStack = all.every((inputs) => active.includes(inputs) || unreadParts(state, mode, inputs.found).length > 0);
  return (active.length > 0 ? active : all.slice(0, 1)).map((inputs) => ({ ...inputs, dualStack }));
}
