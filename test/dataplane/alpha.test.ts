import { describe, expect, it } from 'vitest';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { checkRules } from '../analysis/rules/evidence.ts';
import { edited, expectationFor, faults, filesOf, without } from './recordings.ts';

const ALPHA = filesOf('../nftables-alpha');

describe.each([
  ['stated', ALPHA],
  ['inferred', without(ALPHA, /configz|metrics/)],
])("1.29's nftables mode, with its release and settings %s", (_how, files) => {
  it('has no differences and no findings', async () => {
    expect(faults(await expectationFor(files))).toEqual([]);
    expect(await checkRules(sourceFromFiles(files))).toMatchObject({ all: [], coverage: 'checked' });
  });

  it('raises no alarm when it is taken for a later release', async () => {
    const result = await checkRules(sourceFromFiles(files), { overrides: { version: '1.34.3' } });
    expect(result).toMatchObject({ alarms: [], coverage: 'checked' });
  });

  it.each([
    ['dnat to 10.244.3.11:8080', 'dnat to 10.244.3.19:8080', 'error rules-wrong-backend shop/cart'],
    [/ *10\.96\.1\.6 \. tcp \. 80 .*\n/, '', 'error rules-not-refused shop/empty'],
  ])('finds %s altered', async (pattern, replacement, alarm) => {
    const broken = edited(files, /nft-list/, (text) => text.replace(pattern, replacement));
    expect((await checkRules(sourceFromFiles(broken))).alarms).toEqual([alarm]);
  });
});
