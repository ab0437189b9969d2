import { describe, expect, it } from 'vitest';
import { probe } from '../../src/cli/commands/probe.ts';

const TRACE = {
  node: 'node-1',
  destination: { ip: '10.96.0.53', port: 53, protocol: 'UDP' },
  outcomes: [{ verdict: 'forward', backend: '10.244.1.53:5353' }],
};
const entry = (backend) =>
  `udp 17 29 src=198.18.0.11 dst=10.96.0.53 sport=61001 dport=53 [UNREPLIED] src=${backend} dst=198.18.0.11 sport=5353 dport=61001 mark=0 use=1\n`;

/** A node whose image has these programs, which print this. */
const nodeWith = (programs) => ({
  exec: async (_, [program]) => ({
    exitCode: program in programs ? 0 : 127,
    stdout: programs[program] ?? '',
    stderr: '',
  }),
});

describe('a probe', () => {
  it('says so when the image has no client', async () => {
    expect(await probe(nodeWith({}), TRACE)).toEqual({
      result: 'no-client',
      summary: expect.stringContaining('--image'),
    });
  });

  it('tells a silent backend from a wrong prediction', async () => {
    const to = (backend) => probe(nodeWith({ socat: '', conntrack: entry(backend) }), TRACE);
    expect(await to('10.244.1.53')).toMatchObject({ result: 'no-answer', agrees: true });
    expect(await to('10.244.9.9')).toMatchObject({ backend: '10.244.9.9:5353', agrees: false });
  });

  it('does not judge silence when it cannot read conntrack', async () => {
    expect(await probe(nodeWith({ socat: '' }), TRACE)).toMatchObject({ result: 'no-answer', agrees: undefined });
  });
});
