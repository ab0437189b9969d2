import { copyFile, mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { applyBaseline, nextBaseline, readBaseline } from '../../src/run/baseline.ts';
import { fixture, runJson } from '../support/cli.ts';
import { finding, report } from '../support/reports.ts';
import { validate } from '../support/schema.ts';

const NOW = Date.parse('2030-06-15T12:00:00Z');
const VERSION_1 = fixture('baselines/version-1.json');
const entry = (fields = {}) => ({
  code: 'rules-missing',
  severity: 'error',
  services: ['shop/web'],
  nodes: ['node-1'],
  reason: 'known',
  ...fields,
});
const baseline = (...accepted) => ({ baselineVersion: 1, accepted });
const diagnose = (...args) => runJson(['diagnose', '--from', fixture('samples/frozen'), ...args]);

async function scratchFile(content) {
  const folder = await mkdtemp(join(tmpdir(), 'baseline-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  if (content !== undefined) await writeFile(join(folder, 'accepted.json'), content);
  return join(folder, 'accepted.json');
}

describe('a finding', () => {
  const both = { services: ['shop/web', 'shop/dns'], nodes: ['node-1', 'node-2'] };

  it.each([
    ['the same', {}, [{}], true],
    ['part of what was accepted', {}, [both], true],
    ['less severe', { severity: 'warning' }, [{}], true],
    ['more severe', {}, [{ severity: 'warning' }], false],
    ['of another code', { code: 'rules-flushed' }, [{}], false],
    ['on one more node', { nodes: both.nodes }, [{}], false],
    ['about one more Service', { services: both.services }, [{}], false],
    ['covered by two entries together', { nodes: both.nodes }, [{}, { nodes: ['node-2'] }], true],
    ['covered only crosswise', both, [{}, { services: ['shop/dns'], nodes: ['node-2'] }], false],
    ['under wildcards', both, [{ services: ['shop/*'], nodes: ['*'] }], true],
    ['in another namespace', { services: ['shopping/web'] }, [{ services: ['shop/*'] }], false],
    ['about the whole node', { services: [] }, [{}], false],
    ['of another cause', { services: [] }, [{ services: [], causeId: 'ffffffff' }], false],
    ['on its last day', {}, [{ expires: '2030-06-15' }], true],
    ['a day later', {}, [{ expires: '2030-06-14' }], false],
    ['past its hour', {}, [{ expires: '2030-06-15T13:00:00+02:00' }], false],
  ])('that is %s', (_name, fields, entries, accepted) => {
    const { findings } = applyBaseline(report([finding(fields)]), baseline(...entries.map(entry)), NOW);
    expect(findings.map((each) => each.accepted?.reason)).toEqual([accepted ? 'known' : undefined]);
  });
});

describe('rewriting', () => {
  const old = baseline(entry({ expires: '2020-01-01' }), entry({ code: 'rules-flushed', reason: 'over' }));

  it('keeps the reason and expiry of a finding that has spread, and drops what is over', () => {
    const findings = [finding({ nodes: ['node-1', 'node-2'] }), finding({ services: ['shop/new'] })];
    expect(nextBaseline(findings, old, { reason: 'today', prune: true }).accepted).toMatchObject([
      { services: ['shop/new'], reason: 'today' },
      { nodes: ['node-1', 'node-2'], reason: 'known', expires: '2020-01-01' },
    ]);
  });

  it('drops nothing after a narrowed run', async () => {
    const path = await scratchFile();
    await copyFile(VERSION_1, path);
    await diagnose('shop/web', '--write-baseline', path);
    expect(await readBaseline(path)).toEqual(await readBaseline(VERSION_1));
  });
});

describe('the flags', () => {
  it('write a baseline that accepts the same run, and still list its findings', async () => {
    const path = await scratchFile();
    const written = await diagnose('--write-baseline', path, '--reason', 'ticket 7');
    const { exitCode, report: judged } = await diagnose('--baseline', path);
    expect([written.exitCode, exitCode, judged.status]).toEqual([0, 0, 'healthy']);
    expect(judged.findings.map(({ code }) => code)).toContain('endpoints-none-usable');
    expect(new Set(judged.findings.map(({ accepted }) => accepted.reason))).toEqual(new Set(['ticket 7']));
    validate('baseline', JSON.parse(await readFile(path, 'utf8')));
    expect(await readdir(join(path, '..'))).toEqual(['accepted.json']);
  });

  it('read version 1, fail on what it lacks, and note what has expired', async () => {
    const { exitCode, report: judged } = await diagnose('--baseline', VERSION_1);
    expect(exitCode).toBe(1);
    expect(judged.findings.filter(({ accepted }) => accepted)).toMatchObject([
      { services: ['shop/cart'], accepted: { reason: 'The cart is being rebuilt', expires: '2999-12-31' } },
    ]);
    expect(judged.notes.join()).toContain('host-forwarding-off (*) expired on 2020-01-31');
  });

  it('neither overwrite nor quote a file that is something else', async () => {
    const path = await scratchFile('token: s3cret\n');
    const { exitCode, report: failure, stderr } = await diagnose('--write-baseline', path);
    expect([exitCode, failure.error.code]).toEqual([2, 'bad-input']);
    expect(JSON.stringify(failure) + stderr).not.toContain('s3cret');
    expect(await readFile(path, 'utf8')).toBe('token: s3cret\n');
  });
});

it.each([
  [{ baselineVersion: 2 }, /is version 2/],
  [null, /no baselineVersion/],
  [baseline(entry({ reason: ' ' })), /accepted\.0\.reason: give a reason/],
  [baseline(entry({ expires: '2030-02-30' })), /accepted\.0\.expires/],
  [baseline(entry({ expiry: '2030-02-01' })), /"expiry"/],
])('names what is wrong with the baseline %j', async (content, message) => {
  await expect(readBaseline(await scratchFile(JSON.stringify(content)))).rejects.toThrow(message);
});
