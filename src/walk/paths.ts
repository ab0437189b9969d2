import type { Location, Packet, Path, Step } from './types.ts';

/** The path after one more step. */
export function advance(path: Path, step: Step, packet: Packet = path.packet, end?: Path['end']): Path {
  const { location, text, number, does, chance, doubt } = step;
  const trail = { location, text, number, does, chance, doubt, previous: path.trail };
  return { packet, lane: path.lane, share: path.share, weight: path.weight, trail, end };
}

export function withPacket(path: Path, packet: Packet, end?: Path['end']): Path {
  return { packet, lane: path.lane, share: path.share, weight: path.weight, trail: path.trail, end };
}

/** The part of the packets for which a random choice fell this way. */
export function byChance(path: Path, probability: number, where: Location, choice: string | number): Path {
  const { packet, trail, end } = path;
  const lane = `${path.lane} ${where.name}:${choice}`;
  return { packet, lane, share: path.share * probability, weight: path.weight * probability, trail, end };
}

/** One of several ways, when what was read cannot tell which is taken. */
export function byGuess(path: Path, ways: number): Path {
  const { packet, lane, share, trail, end } = path;
  return { packet, lane, share, weight: path.weight / ways, trail, end };
}

export function isDoubtful({ weight, share }: Pick<Path, 'weight' | 'share'>): boolean {
  return weight < share * (1 - 1e-12);
}

/** Joins the ways that an undecided match parted, where it made no difference. */
export function merged(paths: Path[]): Path[] {
  if (paths.length < 2 || !paths.some(isDoubtful)) return paths;
  const states = new Map<string, Path>();
  for (const path of paths) {
    const { destination, mark, tracking, translated, masqueraded } = path.packet;
    // Refusals by different rules stay apart, since each is a finding of its own.
    const ending = path.end && path.end !== 'accept' ? [path.trail?.location.name, path.trail?.number] : '';
    const state = [destination.ip, destination.port, mark, path.packet['ct-mark'], tracking, translated, masqueraded];
    const key = `${path.lane} ${path.end} ${ending} ${state}`;
    const twin = states.get(key);
    const kept = twin && twin.weight > path.weight ? twin : path;
    states.set(key, twin ? { ...kept, weight: twin.weight + path.weight } : path);
  }
  return [...states.values()];
}
