// One packet through the whole node, in the kernel's order.
import type { Flow, IpvsConnection } from '../kernel/types.ts';
import { familyOf } from '../net/address.ts';
import { formatSocket } from '../net/socket.ts';
import { runChain } from './chain.ts';
import { addressOf, LOOPBACK } from './host.ts';
import { schedule } from './ipvs.ts';
import type { Scene } from './match.ts';
import type { BaseChain, Network, Stage } from './network.ts';
import { advance, isDoubtful, merged, withPacket } from './paths.ts';
import type { Destination, Hook, Link, Location, Outcome, Packet, Path, Sender } from './types.ts';

export { type Network, networkOf } from './network.ts';

export interface WalkOptions {
  /** The sender's existing entries, which win over the rules. */
  flow?: Flow;
  connection?: IpvsConnection;
  /** The sysctl that turns forwarding off, if one does. */
  forwardingOff?: string;
}

interface Journey extends WalkOptions {
  scene: Scene;
  destination: Destination;
  ended: Path[];
}

interface Crossing {
  hook: Hook;
  inLink?: Link;
  /** NAT chains see a packet once, however often it crosses their hook. */
  nat: boolean;
}

const MOST_RULES = 500_000;

function runBase({ chain, nat, drops }: BaseChain, path: Path, scene: Scene): Path[] {
  const { tracking, translated, masqueraded } = path.packet;
  const done = scene.hook === 'prerouting' || scene.hook === 'output' ? translated !== 'no' : masqueraded;
  if (nat && (done || tracking === 'untracked')) return [path];
  return runChain(chain, path, scene).map((way) => {
    if (way.end) return way.end === 'accept' ? withPacket(way, way.packet) : way;
    return drops ? advance(way, { location: chain, text: 'policy DROP', does: 'drop' }, way.packet, 'drop') : way;
  });
}

function applyFlow(flow: Flow, path: Path, { scene, destination }: Journey, hook: Hook): Path {
  const { packet } = path;
  if (packet.tracking === 'untracked') return path;
  if (hook === 'input' || hook === 'postrouting') {
    return withPacket(path, { ...packet, masqueraded: flow.reply.destination.ip !== flow.original.source.ip });
  }
  const location: Location = {
    store: 'conntrack',
    family: scene.family,
    table: '',
    name: 'existing entry',
    own: false,
  };
  // IPVS records its choice in conntrack too, but translates by its own table.
  if (formatSocket(flow.reply.source) === formatSocket(destination) || scene.network.virtualServer(destination)) {
    return advance(path, { location, text: flow.text, does: 'continue' });
  }
  const translated: Packet = { ...packet, translated: 'dnat', destination: addressOf(flow.reply.source) };
  return advance(path, { location, text: flow.text, does: 'dnat' }, translated);
}

function runStage(stage: Stage, path: Path, journey: Journey, { hook, nat }: Crossing): Path[] {
  const { scene, flow } = journey;
  const { packet } = path;
  if (stage === 'conntrack') {
    if (packet.tracking !== 'raw') return [path];
    return [withPacket(path, { ...packet, tracking: flow?.replied ? 'established' : 'new' })];
  }
  if (stage === 'known-flow') return [flow && nat ? applyFlow(flow, path, journey, hook) : path];
  if (stage !== 'ipvs') return stage.nat && (!nat || flow) ? [path] : runBase(stage, path, scene);
  if (packet.translated === 'ipvs') return [path];
  const { ip, port } = packet.destination;
  const server = scene.network.virtualServer({ ip, port, protocol: journey.destination.protocol });
  return server ? schedule(server, path, scene, journey.connection) : [path];
}

/** Gives the paths that get through. IPVS takes a packet off its way and sends it anew, from the output hook. */
function cross(entering: Path[], journey: Journey, crossing: Crossing): Path[] {
  const { scene } = journey;
  let paths = entering;
  for (const stage of scene.network.stages[scene.family][crossing.hook]) {
    if (paths.length === 0) break;
    scene.hook = crossing.hook;
    scene.inLink = crossing.inLink;
    const next: Path[] = [];
    const resent: Path[] = [];
    for (const path of paths) {
      for (const way of runStage(stage, path, journey, crossing)) {
        const taken = stage === 'ipvs' && way !== path && !way.end;
        if (way.end) journey.ended.push(way);
        else (taken && !scene.network.host.isLocal(way.packet.destination.ip) ? resent : next).push(way);
      }
    }
    if (resent.length > 0) sendFromNode(resent, journey, false);
    paths = merged(next);
  }
  return paths;
}

/** Splits paths into those for the node itself and the rest. */
function route(paths: Path[], { scene }: Journey): [Path[], Path[]] {
  const ways: [Path[], Path[]] = [[], []];
  for (const path of paths) ways[scene.network.host.isLocal(path.packet.destination.ip) ? 0 : 1].push(path);
  return ways;
}

function arrive(paths: Path[], journey: Journey): void {
  for (const path of paths) journey.ended.push(path);
}

function sendFromNode(paths: Path[], journey: Journey, nat: boolean): void {
  const sent = cross(cross(paths, journey, { hook: 'output', nat }), journey, { hook: 'postrouting', nat: true });
  const [local, away] = route(sent, journey);
  arrive(away, journey);
  const back = cross(local, journey, { hook: 'prerouting', inLink: LOOPBACK, nat: false });
  arrive(cross(back, journey, { hook: 'input', inLink: LOOPBACK, nat: false }), journey);
}

function receive(path: Path, journey: Journey): void {
  const { network, sender, family } = journey.scene;
  const inLink = network.host.linkFrom(sender);
  const [local, away] = route(cross([path], journey, { hook: 'prerouting', inLink, nat: true }), journey);
  arrive(cross(local, journey, { hook: 'input', inLink, nat: true }), journey);
  if (journey.forwardingOff) {
    const location: Location = { store: 'sysctl', family, table: '', name: journey.forwardingOff, own: false };
    const dropped = away.map((way) => advance(way, { location, text: '= 0', does: 'drop' }, way.packet, 'drop'));
    arrive(dropped, journey);
    return;
  }
  const forwarded = cross(away, journey, { hook: 'forward', inLink, nat: true });
  arrive(cross(forwarded, journey, { hook: 'postrouting', nat: true }), journey);
}

function outcomeOf({ packet, end, weight, trail }: Path, network: Network): Outcome {
  const backend = packet.translated === 'no' ? undefined : formatSocket(packet.destination);
  return {
    verdict: end && end !== 'accept' ? end : backend ? 'forward' : 'untouched',
    probability: weight,
    certain: end !== 'unknown',
    backend,
    masquerade: !end && packet.masqueraded,
    local: network.host.isLocal(packet.destination.ip),
    untracked: packet.tracking === 'untracked',
    remembers: packet.remembers,
    affinitySeconds: packet.affinitySeconds,
    trail,
  };
}

/** An outcome is certain when every guess leads to its verdict and backend, however the source is rewritten. */
function outcomesOf(paths: Path[], network: Network): Outcome[] {
  const doubtful = paths.some(isDoubtful);
  const fateOf = (path: Path): string =>
    `${path.lane} ${path.end === 'reject' ? 'drop' : path.end} ${path.end ? '' : formatSocket(path.packet.destination)}`;
  const weights = new Map<string, number>();
  if (doubtful) for (const path of paths) weights.set(fateOf(path), (weights.get(fateOf(path)) ?? 0) + path.weight);
  const outcomes = new Map<string, Outcome>();
  for (const path of paths) {
    const outcome = outcomeOf(path, network);
    if (doubtful && isDoubtful({ share: path.share, weight: weights.get(fateOf(path)) ?? 0 })) outcome.certain = false;
    const ending = path.end ? `${path.trail?.location.name} ${path.trail?.number}` : outcome.untracked;
    const key = `${outcome.verdict} ${outcome.backend} ${outcome.masquerade} ${outcome.certain} ${ending}`;
    const twin = outcomes.get(key);
    if (twin) twin.probability += outcome.probability;
    else outcomes.set(key, outcome);
  }
  return [...outcomes.values()];
}

/** What becomes of a connection's next packet. The probabilities add up to one. */
export function walk(network: Network, sender: Sender, destination: Destination, options: WalkOptions = {}): Outcome[] {
  const original = addressOf(destination);
  const scene: Scene = {
    network,
    sender,
    family: familyOf(destination.ip),
    protocol: destination.protocol.toLowerCase(),
    source: addressOf({ ip: sender.ip ?? network.host.sourceFor(destination.ip), port: sender.port ?? 0 }),
    original,
    hook: 'prerouting',
    inLink: undefined,
    budget: { rules: MOST_RULES },
  };
  const packet: Packet = {
    destination: original,
    mark: 0,
    'ct-mark': 0,
    tracking: 'raw',
    translated: 'no',
    masqueraded: false,
    remembers: [],
    affinitySeconds: undefined,
  };
  const journey: Journey = { ...options, scene, destination, ended: [] };
  const path: Path = { packet, lane: '', share: 1, weight: 1, trail: undefined, end: undefined };
  if (sender.kind === 'node') sendFromNode([path], journey, true);
  else receive(path, journey);
  return outcomesOf(journey.ended, network);
}
