import { expect, test } from 'vitest';
import { DoctorError } from '../../src/base/errors.ts';
import { renderWatchEvents } from '../../src/cli/output/text-watch.ts';
import { FindingTracker, repeat } from '../../src/run/watch.ts';
import { finding, gap, report, series } from './reports.ts';

const missing = (nodes, fields) => finding({ code: 'rules-missing', nodes, ...fields });
const brief = (event) => [event.event, event.finding?.nodes.join() ?? event.status].filter(Boolean).join(' ');

/** The events of each round after the first. */
function follow(...rounds) {
  const tracker = new FindingTracker();
  return rounds.map((fields) => tracker.advance(report(fields)).map(brief)).slice(1);
}

test('a finding appears once and clears once', () => {
  const broken = { findings: [missing(['node-1'])] };
  expect(follow({}, broken, broken, {}, {})).toEqual([
    ['appeared node-1', 'status problems'],
    [],
    ['cleared node-1', 'status healthy'],
    [],
  ]);
});

test('a finding on a node that cannot be read has not cleared, nor is it new when it is seen again', () => {
  const broken = { findings: [missing(['node-1'])] };
  const blind = { gaps: [gap('rules', ['node-1'])] };
  expect(follow(broken, blind, blind, broken, blind, {})).toEqual([
    ['coverage'],
    [],
    ['coverage'],
    ['coverage'],
    ['coverage', 'cleared node-1', 'status healthy'],
  ]);
});

test("a finding on a backend's node stays open while that node cannot be read", () => {
  const tracker = new FindingTracker();
  const advance = (fields) => {
    const made = report(fields);
    return tracker.advance({ ...made, scope: { ...made.scope, pathNodes: ['far'] } }).map(brief);
  };
  advance({ findings: [finding({ code: 'host-forwarding-off', nodes: ['far'] })] });
  expect(advance({ gaps: [gap('path', ['far'])] })).toEqual(['coverage']);
  expect(advance({})).toContain('cleared far');
});

test('a finding on two nodes stays open on the one that cannot be read', () => {
  const gaps = [gap('rules', ['node-2'])];
  expect(
    follow({ findings: [missing(['node-1', 'node-2'])] }, { findings: [missing(['node-1'])], gaps }, { gaps }, {}),
  ).toEqual([['coverage'], ['changed node-2'], ['coverage', 'cleared node-2', 'status healthy']]);
});

test('a finding that spreads has changed, although its id is new', () => {
  const tracker = new FindingTracker();
  const [first, spread] = [missing(['node-1']), missing(['node-1', 'node-2'])];
  tracker.advance(report({ findings: [first] }));
  expect(tracker.advance(report({ findings: [spread] }))).toEqual([
    { event: 'changed', finding: spread, replaces: [first.id] },
  ]);
});

test("a finding in the API's objects stays open while they cannot be read", () => {
  expect(follow({ findings: [finding({ nodes: [] })] }, { gaps: [gap('endpoints', [])] })).toEqual([['coverage']]);
});

test('an optional gap that was always there does not keep a finding open, but a new one does', () => {
  const noLogs = gap('proxy', ['node-1'], 'no-pod');
  const stuck = { findings: [finding({ code: 'proxy-stuck' })], gaps: [noLogs] };
  expect(follow(stuck, { gaps: [noLogs] })).toEqual([['cleared node-1', 'status healthy']]);
  expect(follow(stuck, { gaps: [gap('proxy', ['node-1'])] })).toEqual([['coverage']]);
});

test('a finding clears with its node, but not when the node only leaves the sample', () => {
  const broken = { findings: [missing(['node-1'])] };
  expect(follow(broken, { nodes: ['node-2'] })).toEqual([['cleared node-1', 'status healthy']]);
  expect(follow(broken, { nodes: ['node-2'], scope: { sampled: true } })).toEqual([[]]);
});

test('a failing round is told once, and the status again after it', () => {
  const tracker = new FindingTracker();
  const broken = report({ findings: [missing(['node-1'])] });
  const failure = new DoctorError('api-unreachable', 'No answer');
  tracker.advance(broken);
  expect([...tracker.fail(failure), ...tracker.fail(failure)].map(brief)).toEqual(['error']);
  expect(tracker.advance(broken).map(brief)).toEqual(['status problems']);
});

test('only a failure of the first round ends the repetition', async () => {
  const failure = new DoctorError('api-unreachable', 'No answer');
  const stop = new AbortController();
  let calls = 0;
  const rounds = repeat(async () => (++calls === 2 ? Promise.reject(failure) : calls), 1, stop.signal);
  const results = await Promise.all(series(3, () => rounds.next()));
  expect(results.map(({ value }) => value)).toEqual([1, failure, 3]);
  await expect(repeat(() => Promise.reject(failure), 1, stop.signal).next()).rejects.toBe(failure);
  stop.abort();
  await expect(rounds.next()).rejects.toThrow('aborted');
});

test('500 findings at once take a screen', () => {
  const events = series(500, (at) => ({ event: 'appeared', finding: finding({ services: [`shop/web-${at}`] }) }));
  const text = renderWatchEvents(events, new Date(2030, 0, 1, 3, 4, 5), { colour: false, width: 80, wide: false });
  expect(text).toMatch(/^03:04:05 NEW ERROR endpoints-none: shop\/web-0 on node-1\n/);
  expect(text).toMatch(/NEW … and 487 more findings\n$/);
  expect(text.split('\n').length).toBeLessThan(24);
});
