// Marks the differences that a healthy kube-proxy leaves, and drops those that the evidence cannot judge.

import { cidrContains } from '../../../base/net/address.ts';
import type { Ruleset } from '../../../kernel/types.ts';
import { canonicalIptablesRule } from '../compare/canonical.ts';
import { RENDERERS } from '../render/index.ts';
import type { NodeSettings } from '../render/types.ts';
import { changeOf } from './attribute.ts';
import type { FamilyInputs } from './inputs.ts';
import { isInFlight, type LagMatch, linesOf } from './lag.ts';
import { isBuiltIn } from './layout.ts';
import { withinListed } from './listed.ts';
import type { Owners } from './owners.ts';
import type { Difference, Residue } from './types.ts';

const PROBE_SERVER = '-t 198.51.100.0:20000';

export interface ResidueContext {
  inputs: FamilyInputs;
  settings: NodeSettings;
  expected: Ruleset;
  owners: Owners;
  fits: Map<string, LagMatch>;
}

const declaresServer = ({ lines }: Difference): boolean => lines[0]?.parsed.kind === 'declaration';

/** A removed TCP backend stays at weight 0 until its connections end. */
function splitDraining(difference: Difference): Difference[] {
  if (difference.destinations[0]?.protocol !== 'TCP' || declaresServer(difference)) return [difference];
  const wanted = new Set(difference.lines.flatMap(({ sign, parsed }) => (sign === '-' ? parsed.backends : [])));
  const draining = difference.lines.filter(
    ({ parsed }) => parsed.weight === 0 && !parsed.backends.some((address) => wanted.has(address)),
  );
  if (draining.length === 0) return [difference];
  const rest = difference.lines.filter((line) => !draining.includes(line));
  const residue: Difference = { ...difference, change: 'extra', lines: draining, residue: 'draining' };
  return rest.length > 0 ? [{ ...difference, change: changeOf(rest), lines: rest }, residue] : [residue];
}

function repeatsJump({ table = '', name, lines }: Difference, expected: Ruleset): boolean {
  const jumps = expected.iptables[0]?.tables.get(table)?.chains.get(name)?.rules ?? [];
  const wanted = jumps.map((rule) => canonicalIptablesRule(rule));
  return lines.every(({ sign, rule }) => sign === '+' && wanted.includes(canonicalIptablesRule(rule)));
}

/** When Services have the same frontend, a virtual server or map holds only one of them, chosen at random. */
function belongsToOtherClaimant(
  { tool, change, lines, destinations: [destination] }: Difference,
  context: ResidueContext,
): boolean {
  const claimants = destination && tool !== 'iptables' ? context.owners.claimants(destination) : [];
  if (claimants.length < 2 || (tool !== 'ipvs' && change !== 'altered')) return false;
  return claimants.some((plan) => {
    const wanted = linesOf([plan], RENDERERS[context.inputs.mode], context.settings);
    return lines.every(({ sign, text }) => wanted.has(text) === (sign === '+'));
  });
}

function isChanging(difference: Difference, { fits }: ResidueContext): boolean {
  // A deleted Service's virtual servers, and an old endpoint's hairpin entry, have no owner. Try all changed Services.
  const { owners } = difference;
  const candidates = owners.length > 0 ? owners.flatMap(({ service }) => fits.get(service) ?? []) : fits.values();
  for (const { alternatives } of candidates) if (isInFlight(difference, alternatives)) return true;
  return false;
}

function residueOf(difference: Difference, context: ResidueContext): Residue | undefined {
  if (difference.residue) return difference.residue;
  if (difference.tool === 'ipvs' && difference.change === 'extra' && declaresServer(difference)) {
    if (difference.name === PROBE_SERVER) return 'probe';
    const ip = difference.destinations[0]?.ip ?? '';
    if (context.inputs.profile.config.ipvsExcludeCidrs.some((cidr) => cidrContains(cidr, ip))) return 'excluded';
  }
  if (isBuiltIn(difference) && repeatsJump(difference, context.expected)) return 'repeated-jump';
  if (belongsToOtherClaimant(difference, context)) return 'contested';
  return isChanging(difference, context) ? 'in-flight' : undefined;
}

export function markResidue(differences: Difference[], context: ResidueContext): Difference[] {
  const { inputs, owners } = context;
  // kube-proxy creates its canary chains once, and watches only the one in the mangle table. A missing one is no fault.
  const judged = differences.filter(
    ({ name, lines }) => name !== 'KUBE-PROXY-CANARY' || lines.some(({ sign }) => sign === '+'),
  );
  const listed = inputs.cluster.only
    ? judged.flatMap((difference) => withinListed(difference, inputs, owners))
    : judged;
  const split = listed.flatMap((difference) => (difference.tool === 'ipvs' ? splitDraining(difference) : difference));
  for (const difference of split) difference.residue = residueOf(difference, context);
  return split;
}
