// One packet through the whole node, in the kernel's order.

import { familyOf } from '../../base/net/address.ts';
import { formatSocket } from '../../base/net/socket.ts';
import type { Flow, IpvsConnection } from '../types.ts';
import { runChain } from './chain.ts';
import { addressOf, LOOPBACK } from './host.ts';
import { schedule } from './ipvs.ts';
import type { MatchContext } from './match.ts';
import type { BaseChain, HookPipeline, Stage } from './network.ts';
import { advance, isDoubtful, merged, withPacket } from './paths.ts';
import type { Branch, Destination, Hook, Link, Location, Outcome, Packet, Sender } from './types.ts';

export { type HookPipeline, pipelineOf } from './network.ts';

export interface WalkOptions {
  /** The sender's existing entries, which win over the rules. */
  flow?: Flow;
  connection?: IpvsConnection;
  /** The sysctl that turns forwarding off, if one does. */
  forwardingOff?: string;
}

interface WalkState extends WalkOptions {
  context: MatchContext;
  destination: Destination;
  ended: Branch[];
}

interface Crossing {
  hook: Hook;
  inLink?: Link;
  /** NAT chains see a packet once, however often it crosses their hook. */
  nat: boolean;
}

const MAX_RULES = 500_000;

function runBase({ chain, nat, drops }: BaseChain, path: Branch, context: MatchContext): Branch[] {
  const { tracking, translated, masqueraded } = path.packet;
  const done = context.hook === 'prerouting' || context.hook === 'output' ? translated !== 'no' : masqueraded;
  if (nat && (done || tracking === 'untracked')) return [path];
  return runChain(chain, path, context).map((way) => {
    if (way.end) return way.end === 'accept' ? withPacket(way, way.packet) : way;
    return drops ? advance(way, { location: chain, text: 'policy DROP', does: 'drop' }, way.packet, 'drop') : way;
  });
}

function applyFlow(flow: Flow, path: Branch, { context, destination }: WalkState, hook: Hook): Branch {
  const { packet } = path;
  if (packet.tracking === 'untracked') return path;
  if (hook === 'input' || hook === 'postrouting') {
    return withPacket(path, { ...packet, masqueraded: flow.reply.destination.ip !== flow.original.source.ip });
  }
  const location: Location = {
    store: 'conntrack',
    family: context.family,
    table: '',
    name: 'existing entry',
    own: false,
  };
  // IPVS records its choice in conntrack too, but translates by its own table.
  if (formatSocket(flow.reply.source) === formatSocket(destination) || context.pipeline.virtualServer(destination)) {
    return advance(path, { location, text: flow.text, does: 'continue' });
  }
  const translated: Packet = { ...packet, translated: 'dnat', destination: addressOf(flow.reply.source) };
  return advance(path, { location, text: flow.text, does: 'dnat' }, translated);
}

function runStage(stage: Stage, path: Branch, state: WalkState, { hook, nat }: Crossing): Branch[] {
  const { context, flow } = state;
  const { packet } = path;
  if (stage === 'conntrack') {
    if (packet.tracking !== 'raw') return [path];
    return [withPacket(path, { ...packet, tracking: flow?.replied ? 'established' : 'new' })];
  }
  if (stage === 'known-flow') return [flow && nat ? applyFlow(flow, path, state, hook) : path];
  if (stage !== 'ipvs') return stage.nat && (!nat || flow) ? [path] : runBase(stage, path, context);
  if (packet.translated === 'ipvs') return [path];
  const { ip, port } = packet.destination;
  const server = context.pipeline.virtualServer({ ip, port, protocol: state.destination.protocol });
  return server ? schedule(server, path, context, state.connection) : [path];
}

/** Gives the paths that get through. IPVS takes a packet off its way and sends it anew, from the output hook. */
function cross(entering: Branch[], state: WalkState, crossing: Crossing): Branch[] {
  const { context } = state;
  let paths = entering;
  for (const stage of context.pipeline.stages[context.family][crossing.hook]) {
    if (paths.length === 0) break;
    context.hook = crossing.hook;
    context.inLink = crossing.inLink;
    const next: Branch[] = [];
    const resent: Branch[] = [];
    for (const path of paths) {
      for (const way of runStage(stage, path, state, crossing)) {
        const taken = stage === 'ipvs' && way !== path && !way.end;
        if (way.end) state.ended.push(way);
        else (taken && !context.pipeline.host.isLocal(way.packet.destination.ip) ? resent : next).push(way);
      }
    }
    if (resent.length > 0) sendFromNode(resent, state, false);
    paths = merged(next);
  }
  return paths;
}

/** Splits paths into those for the node itself and the rest. */
function route(paths: Branch[], { context }: WalkState): [Branch[], Branch[]] {
  const ways: [Branch[], Branch[]] = [[], []];
  for (const path of paths) ways[context.pipeline.host.isLocal(path.packet.destination.ip) ? 0 : 1].push(path);
  return ways;
}

function arrive(paths: Branch[], state: WalkState): void {
  for (const path of paths) state.ended.push(path);
}

function sendFromNode(paths: Branch[], state: WalkState, nat: boolean): void {
  const sent = cross(cross(paths, state, { hook: 'output', nat }), state, { hook: 'postrouting', nat: true });
  const [local, away] = route(sent, state);
  arrive(away, state);
  const back = cross(local, state, { hook: 'prerouting', inLink: LOOPBACK, nat: false });
  arrive(cross(back, state, { hook: 'input', inLink: LOOPBACK, nat: false }), state);
}

function receive(path: Branch, state: WalkState): void {
  const { pipeline, sender, family } = state.context;
  const inLink = pipeline.host.linkFrom(sender);
  const [local, away] = route(cross([path], state, { hook: 'prerouting', inLink, nat: true }), state);
  arrive(cross(local, state, { hook: 'input', inLink, nat: true }), state);
  if (state.forwardingOff) {
    const location: Location = { store: 'sysctl', family, table: '', name: state.forwardingOff, own: false };
    const dropped = away.map((way) => advance(way, { location, text: '= 0', does: 'drop' }, way.packet, 'drop'));
    arrive(dropped, state);
    return;
  }
  const forwarded = cross(away, state, { hook: 'forward', inLink, nat: true });
  arrive(cross(forwarded, state, { hook: 'postrouting', nat: true }), state);
}

function outcomeOf({ packet, end, weight, trail }: Branch, pipeline: HookPipeline): Outcome {
  const backend = packet.translated === 'no' ? undefined : formatSocket(packet.destination);
  return {
    verdict: end && end !== 'accept' ? end : backend ? 'forward' : 'untouched',
    probability: weight,
    certain: end !== 'unknown',
    backend,
    masquerade: !end && packet.masqueraded,
    local: pipeline.host.isLocal(packet.destination.ip),
    untracked: packet.tracking === 'untracked',
    remembers: packet.remembers,
    affinitySeconds: packet.affinitySeconds,
    trail,
  };
}

/** An outcome is certain when every guess leads to its verdict and backend, however the source is rewritten. */
function outcomesOf(paths: Branch[], pipeline: HookPipeline): Outcome[] {
  const doubtful = paths.some(isDoubtful);
  const fateOf = (path: Branch): string =>
    `${path.randomChoices} ${path.end === 'reject' ? 'drop' : path.end} ${path.end ? '' : formatSocket(path.packet.destination)}`;
  const weights = new Map<string, number>();
  if (doubtful) for (const path of paths) weights.set(fateOf(path), (weights.get(fateOf(path)) ?? 0) + path.weight);
  const outcomes = new Map<string, Outcome>();
  for (const path of paths) {
    const outcome = outcomeOf(path, pipeline);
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
export function walk(
  pipeline: HookPipeline,
  sender: Sender,
  destination: Destination,
  options: WalkOptions = {},
): Outcome[] {
  const original = addressOf(destination);
  const context: MatchContext = {
    pipeline,
    sender,
    family: familyOf(destination.ip),
    protocol: destination.protocol.toLowerCase(),
    source: addressOf({ ip: sender.ip ?? pipeline.host.sourceFor(destination.ip), port: sender.port ?? 0 }),
    original,
    hook: 'prerouting',
    inLink: undefined,
    budget: { rules: MAX_RULES },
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
  const state: WalkState = { ...options, context, destination, ended: [] };
  const path: Branch = { packet, randomChoices: '', share: 1, weight: 1, trail: undefined, end: undefined };
  if (sender.kind === 'node') sendFromNode([path], state, true);
  else receive(path, state);
  return outcomesOf(state.ended, pipeline);
}
