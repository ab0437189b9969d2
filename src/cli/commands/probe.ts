// `trace --probe`: one real connection from the debug pod, with whichever client its image has.
import { randomInt } from 'node:crypto';
import type { ProbeResult, Trace } from '../../analysis/trace/types.ts';
import { familyOf } from '../../base/net/address.ts';
import { formatSocket } from '../../base/net/socket.ts';
import type { CommandResult, LiveSource } from '../../evidence/live/types.ts';
import { parseReading } from '../../evidence/reading.ts';
import type { Destination } from '../../kernel/walk/types.ts';

const TIMEOUT_SECONDS = '3';
const NOT_FOUND = 127;

/** Each sends from a known port, by which its conntrack entry is found. */
function clientCommands(destination: Destination, sourcePort: number): string[][] {
  const { ip, port, protocol } = destination;
  const socket = formatSocket(destination);
  const address = `${protocol}${familyOf(ip) === 'IPv6' ? 6 : 4}:${socket},sourceport=${sourcePort}`;
  const nc = ['-w', TIMEOUT_SECONDS, '-p', `${sourcePort}`, ip, `${port}`];
  if (protocol === 'UDP') {
    return [
      ['socat', '-t', TIMEOUT_SECONDS, '-T', TIMEOUT_SECONDS, 'OPEN:/proc/sys/kernel/ostype,rdonly!!STDOUT', address],
      ['sh', '-c', 'echo | nc -u "$@"', 'sh', ...nc],
    ];
  }
  const socat = ['socat', '-u', '/dev/null', `${address},connect-timeout=${TIMEOUT_SECONDS}`];
  return protocol === 'TCP' ? [socat, ['nc', '-v', '-z', ...nc]] : [socat];
}

function resultOf({ exitCode, stdout, stderr }: CommandResult, { protocol }: Destination): ProbeResult['result'] {
  if (exitCode === NOT_FOUND || /invalid option|unrecognized option|usage:/i.test(stderr)) return 'no-client';
  if (/refused|no route to host/i.test(stderr)) return 'refused';
  // The kernel tells a sender on the node itself when its own rules stop a datagram.
  if (/timed out|timeout|not permitted/i.test(stderr)) return 'no-answer';
  if (exitCode !== 0) return 'failed';
  if (protocol !== 'UDP') return 'connected';
  return stdout === '' ? 'no-answer' : 'answered';
}

async function translationOf(
  live: LiveSource,
  { node, destination }: Trace,
  sourcePort: number,
): Promise<Partial<ProbeResult>> {
  const { ip, port, protocol } = destination;
  const filter = [
    '-p',
    protocol.toLowerCase(),
    '--orig-dst',
    ip,
    '--orig-port-dst',
    `${port}`,
    '--orig-port-src',
    `${sourcePort}`,
  ];
  const { exitCode, stdout } = await live.exec(node, ['conntrack', '-L', '-f', familyOf(ip).toLowerCase(), ...filter]);
  if (exitCode !== 0) return {};
  const [flow] = parseReading({
    node,
    outputs: [{ name: 'conntrack', kind: 'conntrack', text: stdout }],
    gaps: {},
    notes: [],
  }).flows;
  if (!flow || formatSocket(flow.reply.source) === formatSocket(destination)) return {};
  return { backend: formatSocket(flow.reply.source) };
}

/** A silent or refusing backend looks like a drop or a reject, so these agree with nothing unless they are predicted. */
function agreement(
  { outcomes }: Trace,
  result: ProbeResult['result'],
  backend: string | undefined,
): boolean | undefined {
  const predicts = (verdict: string): boolean => outcomes.some((outcome) => outcome.verdict === verdict);
  if (predicts('unknown')) return undefined;
  if (backend !== undefined) return outcomes.some((outcome) => outcome.backend === backend);
  if (result === 'connected' || result === 'answered') return predicts('forward') || predicts('untouched');
  return predicts(result === 'refused' ? 'reject' : 'drop') || undefined;
}

const WORDS = {
  connected: 'connected',
  answered: 'got an answer',
  refused: 'was refused',
  'no-answer': 'got no answer',
};

export async function probe(live: LiveSource, trace: Trace): Promise<ProbeResult> {
  // Above the kernel's usual range, so that no socket of the node's has it.
  const sourcePort = randomInt(61_000, 65_000);
  for (const command of clientCommands(trace.destination, sourcePort)) {
    const output = await live.exec(trace.node, command);
    const result = resultOf(output, trace.destination);
    if (result === 'no-client') continue;
    if (result === 'failed') return { result, summary: `${command[0]} failed: ${output.stderr.trim()}` };
    const { backend } = await translationOf(live, trace, sourcePort);
    const agrees = agreement(trace, result, backend);
    const beyond =
      backend && result !== 'connected' && result !== 'answered'
        ? ' The rules did their part: look at the backend and the network.'
        : '';
    const verdict = agrees === undefined ? '.' : agrees ? `, as predicted.${beyond}` : ', which was not predicted.';
    return {
      result,
      backend,
      agrees,
      summary: `a real packet ${backend ? `went to ${backend} and ` : ''}${WORDS[result]}${verdict}`,
    };
  }
  return {
    result: 'no-client',
    summary: "nothing was sent, since the debug pod's image has neither socat nor nc. Name one that has with --image.",
  };
}
