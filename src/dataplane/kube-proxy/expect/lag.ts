// A healthy kube-proxy may hold any state that a Service was in lately. This finds the one that it holds.

import type { Family } from '../../../base/net/address.ts';
import { ServiceState } from '../../../model/service-ports.ts';
import { type RuleBlock, type RuleSection, sectionKey, sectionsOf } from '../compare/sections.ts';
import { planOf } from '../plan/plan.ts';
import type { ServicePortPlan } from '../plan/types.ts';
import { RENDERERS } from '../render/index.ts';
import type { NodeSettings, Renderer } from '../render/types.ts';
import type { FamilyInputs } from './inputs.ts';
import { isDedicated } from './layout.ts';
import type { Difference } from './types.ts';

/** One line that some state of a Service calls for. */
interface ExpectedLine {
  section: RuleSection;
  name: string;
  block: RuleBlock;
  /** Undefined for the block's declaration. */
  rule?: string;
}

/** By the line as a diff prints it. */
export type ExpectedLines = Map<string, ExpectedLine>;

function plansOf(state: ServiceState, settings: NodeSettings): ServicePortPlan[] {
  return state.ports.flatMap((port) => (port.family === settings.family ? planOf(port, settings) : []));
}

export function linesOf(plans: ServicePortPlan[], render: Renderer, settings: NodeSettings): ExpectedLines {
  const lines: ExpectedLines = new Map();
  for (const section of sectionsOf(render(plans, settings), settings.family).values()) {
    for (const [name, block] of section.blocks) {
      const declaration = section.declaration(name, block);
      if (declaration) lines.set(declaration, { section, name, block });
      for (const rule of block.rules) lines.set(section.command(name, rule), { section, name, block, rule });
    }
  }
  return lines;
}

/** Tells whether a node has a line, however its tools spell it. */
export function presenceTest(sections: Map<string, RuleSection>): (line: ExpectedLine) => boolean {
  const texts = new Map<RuleBlock, Set<string>>();
  const meanings = new Map<RuleBlock, Set<string>>();
  return ({ section, name, block, rule }) => {
    const found = sections.get(sectionKey(section))?.blocks.get(name);
    if (!found || rule === undefined) return found !== undefined && section.traits(found) === section.traits(block);
    if (!texts.has(found)) texts.set(found, new Set(found.rules));
    if (texts.get(found)?.has(rule)) return true;
    // Shared blocks are long, and are spelled alike by every release of the tools.
    if (!isDedicated({ tool: section.tool, name })) return false;
    if (!meanings.has(found)) meanings.set(found, new Set(found.rules.map((text) => section.canonical(text, name))));
    return meanings.get(found)?.has(section.canonical(rule, name)) ?? false;
  };
}

export interface LagMatch {
  plans: ServicePortPlan[];
  /** What each state that was current lately calls for. */
  alternatives: ExpectedLines[];
}

/** The state with the fewest missing lines, and among those the fewest extra lines. In a tie, the newest. */
function bestFit(
  candidates: ServicePortPlan[][],
  alternatives: ExpectedLines[],
  isPresent: (line: ExpectedLine) => boolean,
): ServicePortPlan[] {
  const present = new Map<string, ExpectedLine>();
  const absent = new Set<string>();
  for (const lines of alternatives) {
    for (const [text, line] of lines) {
      if (present.has(text) || absent.has(text)) continue;
      if (isPresent(line)) present.set(text, line);
      else absent.add(text);
    }
  }
  const costs = alternatives.map((lines, at) => {
    const names = new Set(Array.from(lines.values(), ({ name }) => name));
    // A chain that no rule refers to may stay for a while, so it does not count as extra.
    const unexplained = [...present].filter(
      ([text, { section, name }]) => !lines.has(text) && (section.kind === 'server' || names.has(name)),
    );
    return { at, missing: [...absent].filter((text) => lines.has(text)).length, unexplained: unexplained.length };
  });
  const [best] = costs.toSorted((left, right) => left.missing - right.missing || left.unexplained - right.unexplained);
  return candidates[best?.at ?? 0] as ServicePortPlan[];
}

/** Each costs a rendering of the whole Service. */
const MAX_SLICE_ORDERS = 8;

/** kube-proxy visits slices in random order, and the order decides between two copies of an address. */
function inOtherOrders(state: ServiceState, family: Family): ServiceState[] {
  const slices = state.slices.filter(({ addressType }) => addressType === family);
  const rotations = slices
    .slice(1, MAX_SLICE_ORDERS)
    .map((_, index) => [...slices.slice(index + 1), ...slices.slice(0, index + 1)]);
  const orders = slices.length > 2 ? [slices.toReversed(), ...rotations] : rotations;
  return orders.map((order) => state.withSlices(order));
}

export function fitChanges(
  { cluster, mode, family, found, ports }: FamilyInputs,
  settings: NodeSettings,
): Map<string, LagMatch> {
  const render = RENDERERS[mode];
  const copied = new Set(
    ports.flatMap(({ service, endpoints }) => (endpoints.some(({ copies }) => copies) ? service : [])),
  );
  const keys = new Set([...cluster.earlier.keys(), ...copied]);
  const isPresent = presenceTest(keys.size > 0 ? sectionsOf(found, family) : new Map());
  const fits = new Map<string, LagMatch>();
  for (const key of keys) {
    const newest = cluster.services.get(key) ?? new ServiceState(key, undefined, []);
    const reordered = copied.has(key) ? inOtherOrders(newest, family) : [];
    const candidates = [newest, ...reordered, ...(cluster.earlier.get(key) ?? [])].map((state) =>
      plansOf(state, settings),
    );
    if (candidates.every((plans) => plans.length === 0)) continue;
    const alternatives = candidates.map((plans) => linesOf(plans, render, settings));
    fits.set(key, { plans: bestFit(candidates, alternatives, isPresent), alternatives });
  }
  return fits;
}

/** Tables are neither written nor read in one step, so one reading can mix two states of a Service. */
export function isInFlight({ lines }: Difference, alternatives: ExpectedLines[]): boolean {
  return lines.every(({ sign, text }) => {
    if (sign === ' ') return true;
    const having = alternatives.filter((wanted) => wanted.has(text)).length;
    return having > 0 && having < alternatives.length;
  });
}
