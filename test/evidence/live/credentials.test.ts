import { expect, it } from 'vitest';
import { Credentials } from '../../../src/evidence/live/connection/credentials.ts';

it('renews an expired credential after the run has ended, so that its pods can be removed', async () => {
  const status = { token: 'made-up', expirationTimestamp: new Date(0).toISOString() };
  const exec = { command: 'echo', args: [JSON.stringify({ status })], interactiveMode: 'Never' };
  const run = new AbortController();
  const credentials = new Credentials(
    { cluster: { server: 'https://api.invalid' }, user: { exec } },
    process.env,
    run.signal,
  );
  const first = await credentials.current();
  run.abort();
  const second = await credentials.current();
  expect(second).toEqual(status);
  expect(second).not.toBe(first);
});
