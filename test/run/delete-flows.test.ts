// What `conntrack --delete` would run. test/e2e/delete-flows.test.ts runs it against a kernel.
import { expect, it } from 'vitest';
import { deleteStaleFlows } from '../../src/run/delete-flows.ts';
import { playback } from '../support/playback.ts';
import { sampleFiles } from '../support/proxy-evidence.ts';

const flow = (port, backend) =>
  `udp 17 25 src=10.244.1.7 dst=10.96.0.53 sport=${port} dport=53 src=${backend} dst=10.244.1.7 sport=5353 dport=${port} mark=0 use=1\n`;
const stale = (port) => flow(port, '10.244.9.9');
const live = (port) => flow(port, '10.244.1.53');
const holding = (...flows) => sampleFiles({ edits: { 'conntrack.txt': flows.join('') } });
const DELETED = { exitCode: 0, stderr: 'conntrack v1.4.8 (conntrack-tools): 1 flow entries have been deleted.' };

async function attempt(rounds, { approved = true, answer = DELETED } = {}) {
  const seen = { ports: [], results: undefined, plans: undefined, releasedEarly: [] };
  const source = playback(...rounds);
  const execAll = async (_node, commands) => {
    seen.ports.push(...commands.map((words) => Number(words[words.indexOf('--orig-port-src') + 1])));
    seen.releasedEarly = [...source.released];
    return commands.map(() => answer);
  };
  const report = await deleteStaleFlows(
    { ...source, refresh: async () => {}, execAll },
    { targets: ['shop/dns'], nodes: ['node-1'] },
    {
      async approve(plans) {
        seen.plans = plans;
        return approved;
      },
      tell(results) {
        seen.results = results;
      },
    },
  );
  return { ...seen, status: report.status };
}

it('deletes only what was shown and is still stale, through the pod that it read with', async () => {
  const shown = holding(stale(1), stale(2), stale(3), live(4));
  const meanwhile = holding(stale(1), live(2), live(4), stale(5));
  expect(await attempt([shown, meanwhile, holding(live(4))])).toMatchObject({
    plans: [{ flows: { length: 3 }, obstacles: [] }],
    ports: [1],
    results: [{ deleted: 1, spared: 2 }],
    releasedEarly: [],
    status: 'healthy',
  });
});

it('deletes nothing without approval, and the flows remain a problem', async () => {
  expect(await attempt([holding(stale(1))], { approved: false })).toMatchObject({ ports: [], status: 'problems' });
});

it('deletes nothing when the flows cannot be read again', async () => {
  const unread = sampleFiles({ edits: { 'conntrack.txt': null } });
  expect(await attempt([holding(stale(1)), unread])).toMatchObject({
    ports: [],
    results: [{ unread: expect.stringContaining('conntrack') }],
  });
});

it('stops after the batch in which conntrack fails', async () => {
  const many = holding(...Array.from({ length: 300 }, (_, index) => stale(index + 1)));
  const { ports, results, status } = await attempt([many], { answer: { exitCode: 127, stderr: '' } });
  expect([ports.length, results[0].failure, status]).toEqual([200, expect.stringContaining('--image'), 'problems']);
});

it('warns when the rules would bring the flow back', async () => {
  const { plans } = await attempt([sampleFiles({ sample: 'frozen' })], { approved: false });
  expect(plans[0].obstacles).toContainEqual(expect.stringMatching(/rules still send 10\.96\.0\.53:53/));
});
