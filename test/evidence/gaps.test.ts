// Evidence that is not whole must say so, with its file, line and cause.
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { DoctorError } from '../../src/base/errors.ts';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { parseReading } from '../../src/evidence/reading.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { fixture } from '../support/cli.ts';
import { filesIn, form, sample, stateOf } from './support.ts';

const SEED = 20261225;
const save = form('iptables/save');
const nat = save.slice(save.lastIndexOf('# Generated'));
const grep = (text, pattern) => text.replace(/^.*\n/gm, (line) => (pattern.test(line) ? line : ''));
const head = (text, count) => `${text.split('\n').slice(0, count).join('\n')}\n`;

describe('a file that a failed command left empty or broken', () => {
  const counting = (count) => ({ 'sysctl.txt': `net.netfilter.nf_conntrack_count = ${count}\n` });

  it('is no empty conntrack table when the kernel counts flows', () => {
    expect(stateOf({ 'conntrack.txt': '', ...counting(20) }).gaps.conntrack).toEqual({
      reasonCode: 'truncated',
      reason: expect.stringMatching(/^conntrack.txt:1: the file is empty, although .* is 20/),
    });
    expect(stateOf({ 'conntrack.txt': '', ...counting(1) }).gaps.conntrack).toBeUndefined();
    expect(stateOf({ 'conntrack-udp.txt': '', ...counting(20) }).gaps.conntrack).toBeUndefined();
    expect(stateOf({ f: '$ conntrack -L -p udp\n$\n', ...counting(20) }).gaps.conntrack).toBeUndefined();
  });

  it('is no empty IPVS connection table, which has a heading', () => {
    const gapOf = (text) => stateOf({ 'ipvsadm-connections.txt': text }).gaps['ipvs-connections'];
    expect(gapOf('').reason).toBe('ipvsadm-connections.txt is empty.');
    expect(gapOf(head(sample('healthy/nodes/node-3/ipvsadm-connections.txt'), 2))).toBeUndefined();
  });

  it('is no empty nftables ruleset when iptables keeps rules there', () => {
    expect(stateOf({ 'nft-list-ruleset.txt': '', save }).gaps.nftables).toEqual({
      reasonCode: 'truncated',
      reason: expect.stringMatching(/^nft-list-ruleset.txt:1: the file is empty, although/),
    });
    expect(stateOf({ 'nft-list-ruleset.txt': '', 'iptables-nft-save.txt': '' }).gaps.nftables).toBeUndefined();
  });

  it('is named when it is /configz', () => {
    const { notes } = stateOf({ f: sample('healthy/nodes/node-1/configz.json').slice(0, 800) });
    expect(notes).toEqual([expect.stringMatching(/configz is ignored. f:1: the JSON ends early/)]);
  });

  it('is seen wherever a line of `ip -o address` breaks off', () => {
    const text = sample('healthy/nodes/node-3/ip-address.txt').trimEnd();
    expect(stateOf({ f: text }).gaps.addresses).toBeUndefined();
    for (let end = text.lastIndexOf('\n') + 3; end < text.length; end++) {
      expect(stateOf({ f: text.slice(0, end) }).gaps.addresses?.reason, text.slice(end - 30, end)).toMatch(/^f:11: /);
    }
  });
});

describe('a dump that is not whole', () => {
  it.each([
    ['iptables-nft', 'truncated', /^f:100: table nat ends without COMMIT/, head(save, 100)],
    ['iptables-nft', 'filtered', /the filter table is not in the dump/, nat],
    ['iptables-nft', 'filtered', /the nat table is not in the dump/, save.replace(nat, '')],
    ['iptables-nft', 'filtered', /^f:1: /, grep(save, /shop\/web/)],
    ['iptables-nft', 'filtered', /^f:1: no table starts/, grep(save, /KUBE/)],
    ['iptables-nft', 'filtered', /jumps to KUBE-SEP-\w+, which is not in the dump/, grep(save, /^(?!(:|-A )KUBE-SEP)/)],
    [
      'iptables-nft',
      'filtered',
      /narrowed by "grep -v cart"/,
      `$ iptables-save | grep -v cart\n${grep(save, /^(?!.*cart)/)}`,
    ],
    ['iptables-nft', 'filtered', /only a part of a table/, grep(form('iptables/S-nat'), /^-. KUBE-SERVICES/)],
    [
      'iptables-nft',
      'truncated',
      /ends before the last rule/,
      form('iptables/S-filter') + head(form('iptables/S-nat'), 60),
    ],
    [
      'iptables-nft',
      'unreadable',
      /not an iptables rule/,
      save.replace('-A KUBE-SERVICES -d', '...\n-A KUBE-SERVICES -d'),
    ],
    ['iptables-nft', 'unreadable', /not an iptables rule/, save.replace(/^(-A .{77})(.+)/gm, '$1\n$2')],
    ['iptables-nft', 'unreadable', /joined in one line/, save.replace(/\n(?=-A KUBE-SERVICES -d)/, ' ')],
    ['iptables-nft', 'unreadable', /blanked out/, save.replaceAll('10.244.1.', '10.x.x.')],
    ['iptables-nft', 'ambiguous', /without -v/, form('iptables/Lnv-filter') + form('iptables/Ln-nat')],
    ['iptables-nft', 'not-numeric', /by name/, form('iptables/Lv-filter')],
    ['iptables-nft', 'ambiguous', /disagrees with another .* at f:\d+/, save + save.replaceAll('5353', '5354')],
    ['nftables', 'truncated', /^f:99: table kube-proxy is not closed/, head(form('nftables/list'), 99)],
    ['nftables', 'truncated', /JSON ends early/, form('nftables/json').slice(0, 9000)],
    ['nftables', 'filtered', /single chain/, form('nftables/one-chain')],
    ['nftables', 'filtered', /narrowed by "-t"/, `# nft -t list ruleset\n${form('nftables/terse')}`],
    ['nftables', 'filtered', /one table/, form('nftables/list').split(/(?=table ip6)/)[0]],
    ['nftables', 'truncated', /Segmentation fault/, `${form('nftables/list')}Segmentation fault\n`],
    ['ipvs', 'not-numeric', /^f:\d+: .*by name/, form('ipvs/S')],
    ['ipvs', 'unreadable', /not a virtual server/, form('ipvs/Ln-stats')],
    ['ipvs', 'filtered', /heading is missing/, grep(form('ipvs/Ln'), /:\d/)],
    ['ipvs', 'truncated', /seems cut/, form('ipvs/Sn').slice(0, 55)],
    [
      'ipset',
      'truncated',
      /members of set KUBE-CLUSTER-IP/,
      form('ipvs/ipset-list').replace('10.96.0.53,udp:53\n', ''),
    ],
    [
      'ipset',
      'filtered',
      /iptables uses set/,
      form('ipvs/iptables-Lnv') + head(sample('healthy/nodes/node-3/ipset-save.txt'), 7),
    ],
    ['conntrack', 'filtered', /printed \d+ flows but only/, grep(form('host/conntrack-L'), /^conntrack|40001/)],
    [
      'conntrack',
      'filtered',
      /narrowed by "-p tcp"/,
      `$ conntrack -L -p tcp\n${grep(form('host/conntrack-L'), /^tcp/)}`,
    ],
    ['conntrack', 'filtered', /left out here/, `${form('host/conntrack-id')}\n[...]\n`],
    ['conntrack', 'truncated', /seems cut/, form('host/conntrack-extended').slice(0, -30)],
    ['conntrack', 'truncated', /not whole/, head(form('host/conntrack-xml'), 4)],
    ['sysctls', 'filtered', /narrowed by "grep forward"/, '$ sysctl -a | grep forward\nnet.ipv4.ip_forward = 1\n'],
    ['conntrack', 'tool-missing', /^f:2: .*command not found/, '$ conntrack -L\nbash: conntrack: command not found\n'],
  ])('%s: %s, %s', (kind, reasonCode, reason, text) => {
    expect(stateOf({ f: text }).gaps[kind]).toEqual({ reasonCode, reason: expect.stringMatching(reason) });
  });

  it('marks the cut table alone', () => {
    const { tables } = stateOf({ f: head(save, 100) }).rules.iptables[0];
    expect([tables.get('filter').partial, tables.get('nat').partial]).toEqual([undefined, true]);
  });

  it('believes that a table is gone when nft shows that too', () => {
    const ruleset = sample('healthy/nodes/node-1/nft-list-ruleset.txt').replace(/^table ip nat \{.*?^\}\n/ms, '');
    expect(stateOf({ f: save.replace(nat, ''), ruleset }).gaps['iptables-nft']).toBeUndefined();
  });

  it('reads an empty file by its name, and a silent command by its prompt', () => {
    const state = stateOf({
      'ip6tables-legacy-save.txt': '',
      'metrics.txt': '',
      'x.txt': '',
      paste: '$ ipvsadm -Sn\n$ ipset save\n',
    });
    expect([state.gaps['ip6tables-legacy'], state.gaps.ipvs]).toEqual([undefined, undefined]);
    expect([state.gaps.metrics.reasonCode, state.gaps.ipset.reasonCode]).toEqual(['not-collected', 'not-collected']);
    expect(state.notes).toEqual(['x.txt was not recognised, and is ignored.']);
  });

  it('does not take an error in a file for an empty dump', () => {
    const { gaps } = stateOf({ 'iptables-nft-save.txt': 'iptables-save: Permission denied (you must be root)\n' });
    expect(gaps['iptables-nft'].reason).toMatch(/iptables-nft-save.txt:1: .*Permission denied/);
  });

  it('trusts a dump that we took ourselves to have every table, but not to have arrived whole', () => {
    const gapOf = (text) =>
      parseReading({ node: 'n', outputs: [{ name: 'f', kind: 'iptables-legacy', text }], gaps: {}, notes: [] }).gaps[
        'iptables-legacy'
      ];
    expect(gapOf(nat)).toBeUndefined();
    expect(gapOf(head(save, 100)).reasonCode).toBe('truncated');
  });
});

describe('fuzzing', () => {
  const healthy = filesIn(fixture('samples/healthy'));
  const forms = Object.values(filesIn(fixture('forms')));

  it.each([
    'node-1/iptables-nft-save.txt',
    'node-1/ip6tables-nft-save.txt',
    'node-2/nft-list-ruleset.txt',
    'node-3/iptables-nft-save.txt',
  ])('no cut of %s makes a healthy node look broken', async (path) => {
    const text = healthy[`nodes/${path}`];
    // A cut that falls exactly between two nftables tables leaves a valid ruleset.
    const cuts = fc.integer({ min: 1, max: text.length - 60 }).filter((at) => !/\n\}\n?$/.test(text.slice(0, at)));
    const property = fc.asyncProperty(cuts, async (at) => {
      const source = sourceFromFiles({ ...healthy, [`nodes/${path}`]: text.slice(0, at) });
      const report = await diagnose(source, { nodes: [path.split('/')[0]] });
      expect(report.findings.filter(({ severity }) => severity !== 'info')).toEqual([]);
      expect(report.status).toBe('incomplete');
    });
    await fc.assert(property, { seed: SEED, numRuns: 20 });
  });

  it('a line that is cut is never read as another flow or server', () => {
    for (const [name, read] of [
      ['host/conntrack-L', (state) => state.flows.map(({ original, reply }) => JSON.stringify([original, reply]))],
      [
        'ipvs/Sn',
        (state) =>
          state.rules.virtualServers.flatMap(({ realServers }) => realServers.map((real) => JSON.stringify(real))),
      ],
    ]) {
      const text = form(name);
      const whole = read(stateOf({ text }));
      for (let at = text.indexOf('\n', 200); at < text.length; at += 3) {
        expect(whole).toEqual(expect.arrayContaining(read(stateOf({ text: text.slice(0, at) }))));
      }
    }
  });

  const edit = fc.tuple(
    fc.nat(),
    fc.nat(200),
    fc.oneof(
      fc.string({ unit: 'binary', maxLength: 8 }),
      fc.constantFrom('\n', '"', '{', '}', '[', ' ', ':', 'null', '\n$ '),
    ),
  );
  const edited = (text, edits) =>
    edits.reduce((result, [place, length, insert]) => {
      const at = place % (result.length + 1);
      return result.slice(0, at) + insert + result.slice(at + (length % 3 === 0 ? length : length % 3));
    }, text);

  it('no damage to a dump makes reading it throw', () => {
    const property = fc.property(
      fc.array(fc.constantFrom(...forms), { minLength: 1, maxLength: 2 }),
      fc.array(edit, { maxLength: 8 }),
      (texts, edits) => {
        expect(stateOf({ f: edited(texts.join(''), edits) }).node).toBe('node-1');
      },
    );
    fc.assert(property, { seed: SEED, numRuns: 500 });
  });

  it('damage to any file gives a report or a clear error', async () => {
    const paths = Object.keys(healthy).filter((path) => healthy[path] !== '');
    const property = fc.asyncProperty(
      fc.constantFrom(...paths),
      fc.array(edit, { maxLength: 4 }),
      async (path, edits) => {
        try {
          await diagnose(sourceFromFiles({ ...healthy, [path]: edited(healthy[path], edits) }));
        } catch (error) {
          if (!(error instanceof DoctorError)) throw error;
          expect(error.message).toContain(path);
        }
      },
    );
    await fc.assert(property, { seed: SEED, numRuns: 40 });
  });

  it('a very long line of any kind is read in one pass', () => {
    const starts = [
      '',
      '$ ',
      '=== ',
      'udp 17 1 src=',
      '{"a":',
      'table ip t {\n\tset s {\n\t\telements = { ',
      'Chain X (0 references)\n pkts bytes target prot opt in out source destination\n 0 0 X 6 -- * * ::/0 ::/0 ',
    ];
    for (const start of starts) {
      for (const unit of ['a', ' ', '1.', '"', 'a@', '- '])
        expect(stateOf({ f: `${start}${unit.repeat(100_000)}x\n` }).flows).toEqual([]);
    }
  });
});
