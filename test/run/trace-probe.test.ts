import { describe, expect, it } from 'vitest';
import { probeTrace } from '../../src/run/probe/trace.ts';

const TRACE = {
  node: 'node-1',
  service: 'shop/web',
  sender: { kind: 'node', ip: '198.18.0.11' },
  destination: { ip: '10.96.0.53', port: 80, protocol: 'TCP' },
  outcomes: [{ verdict: 'forward', backend: '10.244.1.53:8080' }],
};
const NO_IMAGE = { reasonCode: 'image-unavailable', reason: 'Give --probe-image.' };

/** A cluster in which a packet has this outcome, and no probe pod can start. */
function clusterWhere(outcome, backend?) {
  const answer = (request) =>
    request.kind === 'single'
      ? { request, outcomes: [outcome] }
      : { request, outcomes: [], translatedTo: backend && { ip: backend, port: 8080 } };
  const prober = {
    start: async (origins) => origins.map((origin) => ({ ...origin, gap: NO_IMAGE })),
    send: async (requests) => requests.map(answer),
  };
  return { probe: (send) => send(prober) };
}

describe('trace --probe', () => {
  it('says why nothing was sent', async () => {
    expect(await probeTrace(clusterWhere('no-client'), TRACE)).toEqual({
      result: 'no-client',
      summary: expect.stringContaining('--probe-image'),
    });
  });

  it('tells a silent backend from a wrong prediction', async () => {
    const to = (backend) => probeTrace(clusterWhere('silent', backend), TRACE);
    expect(await to('10.244.1.53')).toMatchObject({ result: 'no-answer', agrees: true });
    expect(await to('10.244.9.9')).toMatchObject({ backend: '10.244.9.9:8080', agrees: false });
  });

  it('does not judge silence when it cannot read conntrack', async () => {
    expect(await probeTrace(clusterWhere('silent'), TRACE)).toMatchObject({ result: 'no-answer', agrees: undefined });
  });

  it('calls a failure a failure, also one that was predicted', async () => {
    const dropped = await probeTrace(clusterWhere('silent'), { ...TRACE, outcomes: [{ verdict: 'drop' }] });
    const lost = await probeTrace(clusterWhere('silent', '10.244.1.53'), TRACE);
    for (const { summary } of [dropped, lost]) expect(summary).toContain('The connection fails');
  });

  it('sends nothing to an address that is no matter of the cluster', async () => {
    const trace = { ...TRACE, service: undefined, outcomes: [{ verdict: 'untouched' }] };
    expect(await probeTrace(clusterWhere('answered'), trace)).toMatchObject({
      result: 'failed',
      summary: expect.stringContaining('nothing was sent'),
    });
  });
});
