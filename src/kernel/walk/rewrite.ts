// What a rule's action changes in a packet.
import type { Action } from '../rule.ts';
import { addressOf } from './host.ts';
import type { MatchContext } from './match.ts';
import type { Packet } from './types.ts';

function marked({ field, keep, flip, from, take = 0, unknown = 0 }: Action & { kind: 'mark' }, packet: Packet): Packet {
  const bits = ((packet.unknownBits[field] & keep) | (from ? packet.unknownBits[from] & take : 0) | unknown) >>> 0;
  const value = (((packet[field] & keep) ^ (from ? packet[from] & take : 0) ^ flip) & ~bits) >>> 0;
  const unknownBits =
    bits === packet.unknownBits[field] ? packet.unknownBits : { ...packet.unknownBits, [field]: bits };
  return field === 'mark' ? { ...packet, mark: value, unknownBits } : { ...packet, 'ct-mark': value, unknownBits };
}

function redirectAddress({ source }: Packet, { hook, family, pipeline }: MatchContext): string {
  if (hook !== 'output') return pipeline.host.sourceFor(source.ip);
  return family === 'IPv4' ? '127.0.0.1' : '::1';
}

export function rewritten(action: Action, packet: Packet, context: MatchContext): Packet {
  switch (action.kind) {
    case 'mark':
      return marked(action, packet);
    case 'notrack':
      return packet.tracking === 'raw' ? { ...packet, tracking: 'untracked' } : packet;
    case 'remember':
      return { ...packet, remembers: [...packet.remembers, action.list] };
    case 'snat': {
      const source = action.ip
        ? addressOf({ ip: action.ip, port: 0 })
        : context.pipeline.host.masqueradeAddress(packet.egress, packet.destination.ip);
      return { ...packet, source, masqueraded: true };
    }
    case 'dnat':
    case 'redirect': {
      const ip = action.kind === 'dnat' ? (action.ip ?? packet.destination.ip) : redirectAddress(packet, context);
      const destination = addressOf({ ip, port: action.port ?? packet.destination.port });
      return { ...packet, translated: 'dnat', destination };
    }
    default:
      return packet;
  }
}
