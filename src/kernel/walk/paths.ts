import type { Branch, Location, Packet, RuleStep } from './types.ts';

/** The path after one more step. */
export function advance(path: Branch, step: RuleStep, packet: Packet = path.packet, end?: Branch['end']): Branch {
  const { location, text, number, does, chance, doubt } = step;
  const trail = { location, text, number, does, chance, doubt, previous: path.trail };
  return { packet, randomChoices: path.randomChoices, share: path.share, weight: path.weight, trail, end };
}

export function withPacket(path: Branch, packet: Packet, end?: Branch['end']): Branch {
  return { packet, randomChoices: path.randomChoices, share: path.share, weight: path.weight, trail: path.trail, end };
}

/** The part of the packets for which a random choice fell this way. */
export function byChance(path: Branch, probability: number, where: Location, choice: string | number): Branch {
  const { packet, trail, end } = path;
  const randomChoices = `${path.randomChoices} ${where.name}:${choice}`;
  return { packet, randomChoices, share: path.share * probability, weight: path.weight * probability, trail, end };
}

/** One of several ways, when what was read cannot tell which is taken. */
export function byGuess(path: Branch, ways: number): Branch {
  const { packet, randomChoices, share, trail, end } = path;
  return { packet, randomChoices, share, weight: path.weight / ways, trail, end };
}

export function isDoubtful({ weight, share }: Pick<Branch, 'weight' | 'share'>): boolean {
  return weight < share * (1 - 1e-12);
}

/** Joins the ways that an undecided match parted, where it made no difference. */
export function merged(paths: Branch[]): Branch[] {
  if (paths.length < 2 || !paths.some(isDoubtful)) return paths;
  const states = new Map<string, Branch>();
  for (const path of paths) {
    const { destination, mark, tracking, translated, masqueraded } = path.packet;
    // Refusals by different rules stay apart, since each is a finding of its own.
    const ending = path.end && path.end !== 'accept' ? [path.trail?.location.name, path.trail?.number] : '';
    const state = [destination.ip, destination.port, mark, path.packet['ct-mark'], tracking, translated, masqueraded];
    const key = `${path.randomChoices} ${path.end} ${ending} ${state}`;
    const twin = states.get(key);
    const kept = twin && twin.weight > path.weight ? twin : path;
    states.set(key, twin ? { ...kept, weight: twin.weight + path.weight } : path);
  }
  return [...states.values()];
}
