// A healthy kube-proxy may hold any state that a Service was in lately. This finds the one that it holds.
import { type Block, type Section, sectionKey, sectionsOf } from '../compare/sections.ts';
import { RENDERERS } from '../modes/index.ts';
import type { NodeSettings, Renderer } from '../modes/types.ts';
import { servicePortsOf } from '../routes/ports.ts';
import { routeOf } from '../routes/route.ts';
import type { Route } from '../routes/types.ts';
import type { ServiceState } from '../snapshot/view.ts';
import { memoize } from '../util.ts';
import { isDedicated } from './layout.ts';
import type { Site } from './site.ts';
import type { Difference } from './types.ts';

/** One line that some state of a Service calls for. */
interface Line {
  section: Section;
  name: string;
  block: Block;
  /** Undefined for the block's declaration. */
  rule?: string;
}

/** By the line as a diff prints it. */
export type Lines = Map<string, Line>;

function routesOf(state: ServiceState, settings: NodeSettings): Route[] {
  return servicePortsOf(state).flatMap((port) => (port.family === settings.family ? routeOf(port, settings) : []));
}

export function linesOf(routes: Route[], render: Renderer, settings: NodeSettings): Lines {
  const lines: Lines = new Map();
  for (const section of sectionsOf(render(routes, settings), settings.family).values()) {
    for (const [name, block] of section.blocks) {
      const declaration = section.declaration(name, block);
      if (declaration) lines.set(declaration, { section, name, block });
      for (const rule of block.rules) lines.set(section.command(name, rule), { section, name, block, rule });
    }
  }
  return lines;
}

const textsOf = memoize((block: Block) => new Set(block.rules));
const meaningsOf = new WeakMap<Block, Set<string>>();

function isPresent({ section, name, block, rule }: Line, sections: Map<string, Section>): boolean {
  const found = sections.get(sectionKey(section))?.blocks.get(name);
  if (!found || rule === undefined) return found !== undefined && section.traits(found) === section.traits(block);
  if (textsOf(found).has(rule)) return true;
  // Shared blocks are long, and are spelled alike by every release of the tools.
  if (!isDedicated({ tool: section.tool, name })) return false;
  if (!meaningsOf.has(found)) meaningsOf.set(found, new Set(found.rules.map((text) => section.canonical(text, name))));
  return meaningsOf.get(found)?.has(section.canonical(rule, name)) ?? false;
}

export interface Fit {
  routes: Route[];
  /** What each state that was current lately calls for. */
  alternatives: Lines[];
}

/** The state that lacks the fewest of its lines, and of those the one that accounts for the most. Newest first. */
function bestFit(candidates: Route[][], alternatives: Lines[], sections: Map<string, Section>): Route[] {
  const present = new Map<string, Line>();
  const absent = new Set<string>();
  for (const lines of alternatives) {
    for (const [text, line] of lines) {
      if (present.has(text) || absent.has(text)) continue;
      if (isPresent(line, sections)) present.set(text, line);
      else absent.add(text);
    }
  }
  const costs = alternatives.map((lines) => {
    const names = new Set(Array.from(lines.values(), ({ name }) => name));
    // A chain that nothing leads to may linger.
    const unexplained = [...present].filter(
      ([text, { section, name }]) => !lines.has(text) && (section.kind === 'server' || names.has(name)),
    );
    return [...absent].filter((text) => lines.has(text)).length * (present.size + 1) + unexplained.length;
  });
  return candidates[costs.indexOf(Math.min(...costs))] as Route[];
}

export function fitChanges({ cluster, mode, family, found }: Site, settings: NodeSettings): Map<string, Fit> {
  const render = RENDERERS[mode];
  const sections = cluster.earlier.size > 0 ? sectionsOf(found, family) : new Map();
  const fits = new Map<string, Fit>();
  for (const [key, earlier] of cluster.earlier) {
    const newest = cluster.services.get(key) ?? { key, service: undefined, slices: [] };
    const candidates = [newest, ...earlier].map((state) => routesOf(state, settings));
    if (candidates.every((routes) => routes.length === 0)) continue;
    const alternatives = candidates.map((routes) => linesOf(routes, render, settings));
    fits.set(key, { routes: bestFit(candidates, alternatives, sections), alternatives });
  }
  return fits;
}

/** Tables are neither written nor read in one step, so one reading can mix two states of a Service. */
export function isInFlight({ lines }: Difference, alternatives: Lines[]): boolean {
  return lines.every(({ sign, text }) => {
    if (sign === ' ') return true;
    const having = alternatives.filter((wanted) => wanted.has(text)).length;
    return having > 0 && having < alternatives.length;
  });
}
