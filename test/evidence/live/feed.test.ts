import { expect, it, onTestFinished } from 'vitest';
import { Feed, listAll } from '../../../src/evidence/live/api/feed.ts';
import { agentListings } from '../../../src/evidence/live/api/scope.ts';
import { until } from '../../../src/evidence/live/time.ts';

it('catches up on what a silently dead watch missed, when told to watch anew', async () => {
  const versions = [];
  const api = {
    json: async () => ({ metadata: { resourceVersion: '1' }, items: [] }),
    watch(_path, { query, signal }, listener) {
      listener.opened();
      if (versions.push(query.resourceVersion) > 1)
        listener.event({ type: 'ADDED', object: { metadata: { name: 'new', resourceVersion: '2' } } });
      return until(new Promise(() => {}), signal);
    },
  };
  const run = new AbortController();
  onTestFinished(() => run.abort());
  const feed = new Feed(api, { path: '/slices' }, (raw) => raw, run.signal);
  await feed.start({ watch: true });
  await feed.catchUp(0, run.signal);
  expect(feed.objects.size).toBe(0);
  feed.rewatch();
  await feed.catchUp(0, run.signal);
  expect({ versions, objects: [...feed.objects.keys()] }).toEqual({ versions: ['1', '1'], objects: ['new'] });
});

it("looks for agents' Pods in the API server's cache, and names no version beside a continue token", async () => {
  const queries = [];
  const api = {
    json: async (_path, { query }) => ({ metadata: { continue: queries.push(query) < 2 ? 'more' : '' }, items: [] }),
  };
  const [listing] = agentListings({ services: ['shop/web'] });
  await listAll(api, listing, (raw) => raw, new AbortController().signal);
  expect(queries.map((query) => [query.resourceVersion, query.continue])).toEqual([
    ['0', undefined],
    [undefined, 'more'],
  ]);
});
