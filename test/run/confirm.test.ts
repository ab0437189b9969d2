import { describe, expect, it } from 'vitest';
import { confirmObservations as confirm } from '../../src/run/observations.ts';

const seen = (service, severity = 'error') => ({
  code: 'conntrack-stale-udp',
  severity,
  cause: '',
  services: [service],
});
const look = (observations, more = {}) => ({
  observations,
  areas: new Map([['conntrack', {}]]),
  readAgainAfterMs: 0,
  ...more,
});
const unread = look([], { areas: new Map([['conntrack', { gap: { reasonCode: 'timeout' } }]]) });

async function outcome(first, ...later) {
  let looks = 1;
  const { observations: sightings } = await confirm(
    first,
    async () => later[looks++ - 1],
    ({ severity }) => severity !== 'info',
  );
  return {
    looks,
    sightings: sightings.map(({ services, severity, confirmed }) => `${services} ${severity} ${confirmed}`),
  };
}

it('looks once when nothing is wrong', async () => {
  expect(await outcome(look([seen('a', 'info')]))).toEqual({ looks: 1, sightings: ['a info false'] });
});

it('keeps what lasts, and drops what passed', async () => {
  expect(await outcome(look([seen('a'), seen('b')]), look([seen('b')]))).toEqual({
    looks: 2,
    sightings: ['b error true'],
  });
});

it('looks a third time at what turned up in the second', async () => {
  expect(await outcome(look([seen('a')]), look([seen('b')]), look([seen('b'), seen('c')]))).toEqual({
    looks: 3,
    sightings: ['b error true'],
  });
});

it('looks a third time at a Service that joins an observation in the second', async () => {
  const both = () => look([{ ...seen('a'), services: ['a', 'b'] }]);
  expect(await outcome(look([seen('a')]), both(), both())).toEqual({ looks: 3, sightings: ['a,b error true'] });
  expect((await outcome(look([seen('a')]), both(), look([seen('a')]))).sightings).toEqual(['a error true']);
  expect((await outcome(look([seen('a')]), both())).sightings).toEqual(['a,b error false']);
});

it('does not take a note as the first sight of an error', async () => {
  const { sightings } = await outcome(look([seen('a'), seen('b', 'info')]), look([seen('b')]), look([]));
  expect(sightings).toEqual([]);
});

it('keeps a finding, unconfirmed, when the second reading fails or does not exist', async () => {
  expect((await outcome(look([seen('a')]), unread)).sightings).toEqual(['a error false']);
  expect((await outcome(look([seen('a')]))).sightings).toEqual(['a error false']);
});

it('waits for a flow to prove idle', async () => {
  const quiet = look([seen('a')], { readAgainAfterMs: 5000 });
  expect((await outcome(look([seen('a')]), quiet, look([seen('a', 'info')]))).sightings).toEqual(['a info true']);
});

describe('with a gap', () => {
  const partly = (observations, reasonCode, area = 'conntrack', more = {}) =>
    look(observations, { areas: new Map([[area, { gap: { reasonCode } }]]), ...more });
  const stuck = { ...seen('a'), code: 'proxy-stuck' };

  it('keeps what a partial first reading found, when the second fails', async () => {
    expect((await outcome(partly([seen('a')], 'tool-missing'), unread)).sightings).toEqual(['a error false']);
    const failed = partly([], 'timeout', 'proxy', { unreached: true });
    expect((await outcome(partly([stuck], 'no-proxy-pod', 'proxy'), failed)).sightings).toEqual(['a error false']);
  });

  it('drops what passed, when the second reading is no blinder', async () => {
    expect((await outcome(partly([seen('a')], 'tool-missing'), partly([], 'tool-missing'))).sightings).toEqual([]);
    const restarted = [partly([stuck], 'port-hung', 'proxy'), partly([], 'no-proxy-pod', 'proxy')];
    expect((await outcome(...restarted)).sightings).toEqual([]);
  });

  it('heeds what a partial second reading shows', async () => {
    const later = partly([seen('a'), seen('b')], 'truncated');
    expect((await outcome(look([seen('a')]), later, later)).sightings).toEqual(['a error true', 'b error true']);
  });

  it('lets a whole third reading decide', async () => {
    const blind = [look([seen('a'), seen('b')]), partly([seen('c')], 'truncated')];
    expect((await outcome(...blind, look([seen('b')]))).sightings).toEqual(['b error true']);
  });
});
