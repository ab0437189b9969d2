// Ties the generator to one node: what it should have, what it has, and how the two differ.

import { mergeRulesets } from '../../../kernel/ruleset.ts';
import type { IptablesBackend, Ruleset } from '../../../kernel/types.ts';
import { planOf } from '../plan/plan.ts';
import type { ProxiedPort } from '../plan/types.ts';
import { RENDERERS } from '../render/index.ts';
import { backendsInUse } from './actual.ts';
import { expectFamily } from './family.ts';
import { familyInputsOf } from './inputs.ts';
import { settingsOf } from './settings.ts';
import type { Expectation, ExpectationContext } from './types.ts';

export { isProxyChain } from '../render/names.ts';

function expectOn(context: ExpectationContext, backend: IptablesBackend | undefined): Expectation {
  const parts = familyInputsOf(context, backend).map(expectFamily);
  return {
    mode: context.profile.mode ?? 'iptables',
    backend,
    families: parts.map(({ facts }) => facts),
    plans: parts.flatMap(({ plans }) => plans),
    expected: mergeRulesets(parts.map(({ expected }) => expected)),
    actual: mergeRulesets(parts.map(({ actual }) => actual)),
    differences: parts.flatMap(({ differences }) => differences),
    gap: parts.find(({ gap }) => gap)?.gap,
  };
}

/** Fewer faults come first. In a tie, the one without a gap comes first. */
function compareFit(left: Expectation, right: Expectation): number {
  const faults = ({ differences }: Expectation): number => differences.filter(({ residue }) => !residue).length;
  return faults(left) - faults(right) || Number(left.gap !== undefined) - Number(right.gap !== undefined);
}

/**
 * Generates and compares all of a node's rules, which is costly: checks use `NodeAnalysis`.
 * If both iptables backends hold kube-proxy's chains, the one with fewer faults is taken as the one in use.
 */
export function expectationOf(context: ExpectationContext): Expectation {
  const backends = context.profile.mode === 'nftables' ? [undefined] : backendsInUse(context.state.rules);
  return backends
    .map((backend) => expectOn(context, backend))
    .reduce((best, other) => (compareFit(other, best) < 0 ? other : best));
}

/**
 * The rules for the newest state of some ports, with no comparison and no allowance for lag. It leaves out
 * nfacct counters, which load only where kube-proxy has made them.
 */
export function expectedRules(context: ExpectationContext, wanted: (port: ProxiedPort) => boolean): Ruleset {
  const rulesets = familyInputsOf(context, backendsInUse(context.state.rules)[0]).map((inputs) => {
    const settings = settingsOf(inputs);
    const plans = inputs.ports.filter(wanted).map((port) => planOf(port, settings));
    return RENDERERS[inputs.mode](plans, { ...settings, nfacct: false });
  });
  return mergeRulesets(rulesets);
}
