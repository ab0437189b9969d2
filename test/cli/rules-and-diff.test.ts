import { parsePatch } from 'diff';
import { describe, expect, it } from 'vitest';
import { renderDiff } from '../../src/cli/output/diff.ts';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { diffNodes } from '../../src/run/diff.ts';
import { openRun } from '../../src/run/open.ts';
import { edited, type Files, filesOf, without } from '../dataplane/recordings.ts';
import { fixture, runJson, runProgram } from '../support/cli.ts';

const HEALTHY = ['--from', fixture('samples/healthy')];
const FROZEN = ['--from', fixture('samples/frozen')];

const servicesOf = ({ differences }) => [...new Set(differences.flatMap(({ services }) => services))];

describe('diff', () => {
  it('prints nothing for the healthy sample', async () => {
    expect(await runProgram(['diff', ...HEALTHY])).toMatchObject({
      exitCode: 0,
      stdout: '',
      stderr: 'No differences on 3 nodes.',
    });
  });

  it('prints a valid unified diff for each node of the frozen sample', async () => {
    const { exitCode, stdout } = await runProgram(['diff', ...FROZEN]);
    expect(exitCode).toBe(1);
    expect(parsePatch(stdout).map(({ newFileName }) => newFileName)).toEqual([
      'actual/node-1',
      'actual/node-2',
      'actual/node-3',
    ]);
    expect(stdout).toContain(
      '\n--a -u 10.96.0.53:53 -r 10.244.2.54:5353 -m -w 1\n+-a -u 10.96.0.53:53 -r 10.244.2.53:5353 -m -w 1',
    );
    expect(stdout).not.toContain('\x1b');
  });

  it('names the Services, and keeps to those asked for', async () => {
    const { report } = await runJson(['diff', ...FROZEN]);
    expect(report.nodes.map(servicesOf)).toEqual(Array(3).fill(['shop/cart', 'shop/dns']));
    expect((await runJson(['diff', 'shop/cart', ...FROZEN])).report.nodes.map(servicesOf)).toEqual(
      Array(3).fill(['shop/cart']),
    );
    expect((await runProgram(['diff', 'shop/web', ...FROZEN])).exitCode).toBe(0);
  });

  const healthy = filesOf('ipvs-1.34.3');
  const appended = (line: string) => edited(healthy, /ipvsadm-save/, (text) => `${text}${line}\n`);
  const broken = appended('-a -t 10.96.1.1:80 -r 10.244.3.99:8080 -m -w 1');
  const unread = without(healthy, /ipvsadm-save/);

  /** As if a live node gave these readings one after another. */
  async function diffOf(...readings: Files[]) {
    const sources = readings.map((files) => sourceFromFiles(files));
    const nextReading = async (node: string) => {
      const reading = await sources.shift()?.nextReading(node);
      return reading && { ...reading, origin: 'live' as const, via: 'debug-pod' as const, started: 0, finished: 1 };
    };
    return diffNodes(await openRun({ ...sources[0], nextReading }, {}));
  }

  it.each([
    ['a difference that lasts', [broken, broken], 'problems', true],
    ['one that passes', [broken, healthy], 'healthy', true],
    ['one that cannot be read again', [broken, unread], 'problems', false],
    ['rules that were not read', [unread], 'incomplete', false],
  ])('judges %s', async (_, readings, status, confirmed) => {
    expect(await diffOf(...readings)).toMatchObject({ status, nodes: [{ confirmed }] });
  });

  it('shows residue only when wide, and does not fail for it', async () => {
    const diff = await diffOf(appended('-a -t 10.96.1.1:80 -r 10.244.3.99:8080 -m -w 0'));
    expect(diff.status).toBe('healthy');
    expect(renderDiff(diff, { colour: true, width: 80, wide: false })).toBe('');
    expect(renderDiff(diff, { colour: true, width: 80, wide: true })).toContain(
      '\x1b[32m+-a -t 10.96.1.1:80 -r 10.244.3.99',
    );
  });

  it("keeps a rule's control characters from the terminal", async () => {
    const hostile = edited(filesOf('iptables-1.34.3'), /\/iptables-nft/, (text) =>
      text.replace('shop/cart:http cluster', 'shop/cart \u202e'),
    );
    expect(renderDiff(await diffOf(hostile), { colour: false, width: 80, wide: false })).toContain(
      'shop/cart \\u{202e}',
    );
  });
});

describe('rules', () => {
  it('prints a part for each tool and family', async () => {
    const { report } = await runJson(['rules', '--node', 'node-3', ...HEALTHY]);
    expect(report).toMatchObject({ schemaVersion: 1, node: 'node-3', mode: 'ipvs', version: '1.34.3' });
    expect(report.parts.map(({ name }) => name)).toEqual(['ipset', 'iptables', 'ip6tables', 'ipvs', 'addresses']);
  });

  it('prints one part of one Service, as the API has it rather than as the node does', async () => {
    const { stdout } = await runProgram(['rules', 'shop/cart', '--node', 'node-3', '--part', 'ipvs', ...FROZEN]);
    expect(stdout).toBe('-A -t 10.96.0.81:80 -s rr');
  });

  it.each([
    [[], 'name one with --node'],
    [['--node', 'node-2', '--part', 'ipset'], 'node-2 has no ipset part in nftables mode'],
  ])('refuses %j', async (args, message) => {
    expect(await runProgram(['rules', ...args, ...HEALTHY])).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining(message),
    });
  });
});
