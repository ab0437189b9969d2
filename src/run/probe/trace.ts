// `trace --probe`: one real connection or datagram, set beside the prediction.
import { randomInt } from 'node:crypto';
import { hostOf, podOn } from '../../analysis/probe/log.ts';
import type { ProbeResult, Trace } from '../../analysis/trace/types.ts';
import { DoctorError } from '../../base/errors.ts';
import { formatSocket } from '../../base/net/socket.ts';
import { unique } from '../../base/util.ts';
import type { Source } from '../../model/evidence.ts';
import type { ProbeAnswer, ProbeOutcome, ProbeRequest, Prober, ProbeSender } from '../../model/probes.ts';

type Sent = 'connected' | 'answered' | 'refused' | 'no-answer';

const wasSent = (answer: ProbeAnswer | undefined): boolean =>
  !['failed', 'no-client', undefined].includes(answer?.outcomes[0]);

/** From the node, its debug pod will do if that image has a client and no other was named. */
async function sendOne(prober: Prober, request: ProbeRequest, needsPod: boolean): ReturnType<ProbeSender> {
  const answers = needsPod ? [] : await prober.send([request]);
  const pods = wasSent(answers[0]) ? [] : await prober.start([request.from]);
  if (pods.some(({ gap }) => !gap)) answers.push(...(await prober.send([request])));
  if (wasSent(answers.at(-1)))
    answers.push(...(await prober.send([{ ...request, from: hostOf(request.from.node), kind: 'conntrack' }])));
  return { plan: { origins: [request.from], services: [], links: [], notes: [] }, pods, answers };
}

function resultOf(outcome: ProbeOutcome | undefined, { destination }: Trace): Sent {
  if (outcome === 'answered') return destination.protocol === 'UDP' ? 'answered' : 'connected';
  return outcome === 'silent' ? 'no-answer' : 'refused';
}

/** Whether the node's rules did what was predicted. A silent or refusing backend looks like a drop or a reject. */
function agreement({ outcomes }: Trace, result: Sent, backend: string | undefined): boolean | undefined {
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

function summaryOf(trace: Trace, result: Sent, backend: string | undefined, agrees: boolean | undefined): string {
  const seen = `a real packet ${backend ? `went to ${backend} and ` : ''}${WORDS[result]}.`;
  const surprise = agrees === false && 'The prediction above is wrong: trust the packet.';
  if (result === 'connected' || result === 'answered') {
    const backends = unique(trace.outcomes.flatMap((outcome) => outcome.backend ?? [])).length;
    const limit = `This tried ${backends > 1 ? `one of ${backends} backends, with ` : ''}small packets only: diagnose --probe tries more.`;
    return [seen, surprise, limit].filter(Boolean).join(' ');
  }
  const isEmptyDatagram = result === 'no-answer' && trace.destination.protocol === 'UDP';
  const verdict =
    agrees && !backend
      ? 'The connection fails, because of the rule above.'
      : `${isEmptyDatagram ? 'Many UDP servers ignore an empty datagram.' : 'The connection fails.'} diagnose --probe finds where it stops.`;
  const policy =
    trace.sender.kind === 'pod' &&
    !(agrees && !backend) &&
    'A NetworkPolicy may treat the probe pod and the client differently.';
  return [seen, surprise, verdict, policy].filter(Boolean).join(' ');
}

export async function probeTrace(source: Pick<Source, 'probe'>, trace: Trace, image?: string): Promise<ProbeResult> {
  const { node, sender, service, outcomes } = trace;
  const { protocol, ...to } = trace.destination;
  if (sender.kind === 'outside')
    throw new DoctorError(
      'usage',
      "--probe sends from the client's own node",
      'Give --client or --node, but not both.',
    );
  if (!service && to.ip !== sender.ip && outcomes.every(({ verdict }) => verdict === 'untouched')) {
    return {
      result: 'failed',
      summary: `nothing was sent, since neither a Service nor a rule of the node has the address ${formatSocket(to)}.`,
    };
  }
  const from = sender.kind === 'pod' ? podOn(node) : hostOf(node);
  // Above the kernel's usual range, so that no socket has it. Its conntrack entry is found by it.
  const request: ProbeRequest = {
    from,
    kind: 'single',
    to,
    protocol,
    source: { port: randomInt(62_000, 65_000) },
    count: 1,
  };
  const record = await source.probe?.(
    (prober) => sendOne(prober, request, from.network === 'pod' || image !== undefined),
    image,
  );
  const answer = record?.answers.findLast((each) => each.request.kind === 'single');
  if (!wasSent(answer)) {
    const gap = record?.pods[0]?.gap;
    if (!gap && answer?.outcomes[0] === 'failed')
      return { result: 'failed', summary: `the probe could not be sent: ${answer.error}` };
    const reason =
      gap?.reason ??
      `The image has no program that sends ${protocol}. Give --probe-image with one that has BusyBox and socat.`;
    return { result: 'no-client', summary: `nothing was sent. ${reason}` };
  }
  const translatedTo = record?.answers.find((each) => each.translatedTo)?.translatedTo;
  const backend = translatedTo && formatSocket(translatedTo);
  const result = resultOf(answer?.outcomes[0], trace);
  const agrees = agreement(trace, result, backend);
  return { result, backend, agrees, summary: summaryOf(trace, result, backend, agrees) };
}
