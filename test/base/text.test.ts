import { expect, it } from 'vitest';
import { shortened } from '../../src/base/util.ts';
import { fixture } from '../support/cli.ts';
import { runInProcess } from '../support/command-line.ts';

it.each(['😀', 'é', '👩‍👩‍👧', '🇸🇪'])('never cuts inside %s', (character) => {
  for (let length = 1; length < 20; length++) {
    expect(shortened(`a${character.repeat(30)}`, length).replaceAll(character, '')).toBe('a...');
  }
});

it('cuts a long message between characters', async () => {
  const from = fixture('faults/emoji-in-a-long-message.json');
  const { stdout } = await runInProcess(['endpoints', '--from', from, '-o', 'json']);
  expect(stdout).toContain('...');
  expect(stdout).not.toMatch(/\\ud[89a-f]|�/);
});
