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

/** A removed TCP backend stays at weight 0 until its connections end. */
function splitDraining(difference: Difference): Difference[] {
  if (!difference.name.startsWith('-t ') || difference.lines.some(({ text }) => text.startsWith('-A')))
    return [difference];
  const wanted = new Set(difference.lines.flatMap(({ sign, text }) => (sign === '-' ? text.split(' ')[4] : [])));
  const draining = difference.lines.filter(({ text }) => text.endsWith(' -w 0') && !wanted.has(text.split(' ')[4]));
  if (draining.length === 0) return [difference];
  const rest = difference.lines.filter((line) => !draining.includes(line));
  const residue: Difference = { ...difference, change: 'extra', lines: draining, residue: 'draining' };
  return rest.length > 0 ? [{ ...difference, change: changeOf(rest), lines: rest }, residue] : [residue];
}

function repeatsJump({ table = '', name, lines }: Difference, expected: Ruleset): boolean {
  const jumps = expected.iptables[0]?.tables.get(table)?.chains.get(name)?.rules ?? [];
  const wanted = jumps.map((rule) => canonicalIptablesRule(`-A ${name} ${rule}`));
  return lines.every(({ sign, text }) => sign === '+' && wanted.includes(canonicalIptablesRule(text)));
}

/** A server or a map holds one of the Services that claim its frontend, and which one is up to chance. */
function isRivals({ tool, change, lines, destinations: [destination] }: Difference, around: ResidueContext): boolean {
  const claimants = destination && tool !== 'iptables' ? around.owners.claimants(destination) : [];
  if (claimants.length < 2 || (tool !== 'ipvs' && change !== 'altered')) return false;
  return claimants.some((plan) => {
    const wanted = linesOf([plan], RENDERERS[around.inputs.mode], around.settings);
    return lines.every(({ sign, text }) => wanted.has(text) === (sign === '+'));
  });
}

function isChanging(difference: Difference, { fits }: ResidueContext): boolean {
  // A deleted Service's servers, or an old endpoint's hairpin, have no owner to go by.
  const { owners } = difference;
  const candidates = owners.length > 0 ? owners.flatMap(({ service }) => fits.get(service) ?? []) : fits.values();
  for (const { alternatives } of candidates) if (isInFlight(difference, alternatives)) return true;
  return false;
}

function residueOf(difference: Difference, around: ResidueContext): Residue | undefined {
  if (difference.residue) return difference.residue;
  if (difference.tool === 'ipvs' && difference.change === 'extra' && difference.lines[0]?.text.startsWith('-A')) {
    if (difference.name === PROBE_SERVER) return 'probe';
    const ip = difference.destinations[0]?.ip ?? '';
    if (around.inputs.profile.config.ipvsExcludeCidrs.some((cidr) => cidrContains(cidr, ip))) return 'excluded';
  }
  if (isBuiltIn(difference) && repeatsJump(difference, around.expected)) return 'repeated-jump';
  if (isRivals(difference, around)) return 'contested';
  return isChanging(difference, around) ? 'in-flight' : undefined;
}

export function sift(differences: Difference[], around: ResidueContext): Difference[] {
  const { inputs, owners } = around;
  // kube-proxy makes its canaries once, and only watches that of the mangle table.
  const judged = differences.filter(
    ({ name, lines }) => name !== 'KUBE-PROXY-CANARY' || lines.some(({ sign }) => sign === '+'),
  );
  const listed = inputs.cluster.only
    ? judged.flatMap((difference) => withinListed(difference, inputs, owners))
    : judged;
  const split = listed.flatMap((difference) => (difference.tool === 'ipvs' ? splitDraining(difference) : difference));
  for (const difference of split) difference.residue = residueOf(difference, around);
  return split;
}
