import { stripVTControlCharacters } from 'node:util';
import fc from 'fast-check';
import stringWidth from 'string-width';
import { describe, expect, test } from 'vitest';
import { clip, plainText, terminalOf } from '../../src/cli/output/terminal.ts';
import { renderText } from '../../src/cli/output/text.ts';
import { finding, gap, report, series } from './reports.ts';

const text = (made, options = {}) => renderText(made, { colour: false, width: 80, wide: false, ...options });
const lines = (made, options) => text(made, options).trimEnd().split('\n');

describe('the verdict', () => {
  test('of a healthy run says what was verified', () => {
    expect(lines(report())).toEqual([
      'HEALTHY: no problem found (5 Services on 2 nodes)',
      'node-1 and node-2: kube-proxy 1.34.3, iptables, programming latency 420 ms',
      'Checked: rules, conntrack, endpoints',
    ]);
  });

  test.each([
    ['a required gap', { gaps: [gap('rules', ['node-2'])] }, /^INCOMPLETE/],
    ['a gap that the exit code allows', { gaps: [gap('rules', ['node-2'])], status: 'healthy' }, /^INCOMPLETE/],
    ['an error that the exit code allows', { findings: [finding()], status: 'healthy' }, /^PROBLEMS: 1 error/],
    ['a warning', { findings: [finding({ severity: 'warning' })] }, /^NO ERRORS: 1 warning/],
    [
      'a note that fails the run',
      { findings: [finding({ severity: 'info' })], status: 'problems' },
      /^PROBLEMS: 1 note/,
    ],
  ])('is never healthy with %s', (_, fields, verdict) => {
    expect(text(report(fields))).toMatch(verdict);
  });
});

test('an area with a gap is not listed as checked, and the gap comes with its way out', () => {
  const output = text(report({ gaps: [gap('rules', ['node-2'])] }));
  expect(output).toContain('Checked: conntrack, endpoints\n');
  expect(output).toContain('NOT CHECKED\n  rules on node-2: The kubelet is down. Start it.');
});

test('effects of effects fold beneath the first cause, and a loop of causes loses nothing', () => {
  const chain = [
    finding({ id: 'a', code: 'proxy-stuck' }),
    finding({ id: 'b', code: 'rules-missing', causedBy: 'a' }),
    finding({ id: 'c', code: 'conntrack-stale-udp', causedBy: 'b' }),
  ];
  const output = text(report({ findings: chain }));
  expect(output).toMatch(/^PROBLEMS: 3 errors from 1 cause/);
  expect(output).toMatch(/Effects:\n {4}error rules-missing: Traffic goes nowhere\n.*\n {4}error conntrack-stale/);
  const loop = text(report({ findings: [{ ...chain[0], causedBy: 'b' }, chain[1]] }));
  expect(loop.match(/^ERROR/gm)).toHaveLength(2);
});

test('an accepted finding is listed, and does not hide an effect that is not accepted', () => {
  const cause = finding({
    id: 'a',
    code: 'proxy-stuck',
    accepted: { reason: 'node is drained', expires: '2030-01-01' },
  });
  const output = text(report({ findings: [cause, finding({ code: 'rules-missing', causedBy: 'a' })] }));
  expect(output).toContain('ERROR rules-missing');
  expect(output).toContain('proxy-stuck, shop/web on node-1: node is drained (until 2030-01-01)');
});

test('a command is never wrapped or cut, a fix is never left out, and a change is marked', () => {
  const command = `kubectl proxy-doctor conntrack shop/dns ${series(30, (at) => `--node node-${at}`).join(' ')} --delete`;
  const looks = series(3, (at) => ({ why: 'Look', changes: false, command: `kubectl get ${at}` }));
  const next = [...looks, { why: 'Delete them', changes: true, command, node: 'node-1' }];
  const output = lines(report({ findings: [finding({ next })] }));
  expect(output[output.indexOf(`    ${command}`) - 1]).toBe(
    '  Next (makes a change): Delete them (as root on node-1):',
  );
});

describe('a large incident', () => {
  const nodes = series(100, (at) => `node-${at}`);
  const services = series(10_000, (at) => `shop/web-${at}`);
  const evidence = series(24, () => 'a long line of proof '.repeat(40));
  const findings = [
    finding({ services, nodes, evidence }),
    ...series(500, (at) => finding({ services: [services[at]], evidence })),
    finding({ code: 'host-forwarding-off', services: [] }),
    ...series(500, (at) => finding({ severity: 'info', services: [services[at]] })),
  ];
  const gaps = nodes.map((node) => gap('conntrack', [node], 'timeout', `No answer from ${node}.`));
  const large = report({ findings, nodes, gaps, notes: series(100, (at) => `Remark ${at}`) });

  test('stays short and narrow, and one code does not crowd out another', () => {
    const output = lines(large);
    expect(output.length).toBeLessThan(50);
    expect(output.filter((line) => stringWidth(line) > 80)).toEqual([]);
    expect(output).toContain('ERROR host-forwarding-off on node-1');
  });

  test('is whole with -o wide', () => {
    const words = new Set(text(large, { wide: true }).split(/[\s,.:]+/));
    expect([...services, ...nodes].filter((name) => !words.has(name))).toEqual([]);
    expect(text(large, { wide: true }).match(/^(ERROR|NOTE) /gm)).toHaveLength(findings.length);
  });
});

test('a report taller than the terminal ends with its verdict too', () => {
  const made = report({ findings: [finding()] });
  expect(lines(made, { height: 5 }).at(-1)).toBe(lines(made)[0]);
  expect(text(made, { height: 24 })).toBe(text(made));
});

test('colour adds nothing to the words', () => {
  const made = report({ findings: [finding()], gaps: [gap('rules', ['node-2'])] });
  expect(text(made, { colour: true })).toContain('\x1b[31m');
  expect(stripVTControlCharacters(text(made, { colour: true }))).toBe(text(made));
});

test('no text from a cluster reaches the terminal as a control, or starts a line of its own', () => {
  const pieces = [
    '\x1b[2J',
    '\x1b]0;title\x07',
    '\x9b1m',
    '\r',
    '\b',
    '\u202e',
    '\u2066',
    '\nHEALTHY',
    '\u2028',
    'a',
    '界',
  ];
  const hostile = fc.string({ unit: fc.constantFrom(...pieces), minLength: 1 });
  fc.assert(
    fc.property(hostile, fc.boolean(), (bad, wide) => {
      const one = finding({
        services: [bad],
        nodes: [bad],
        summary: bad,
        evidence: [bad],
        path: ['failed', 'passed', 'not-checked'].map((state) => ({ hop: 'route', state, node: bad, detail: bad })),
        ports: [{ name: bad, protocol: 'TCP', family: 'IPv4' }],
        next: [{ why: bad, command: bad, node: bad, changes: true }],
      });
      const made = report({
        nodes: [bad],
        scope: { targets: [bad] },
        findings: [one, { ...one, id: 'effect', causedBy: one.id }, { ...one, id: 'old', accepted: { reason: bad } }],
        gaps: [gap('rules', [bad], bad, bad), gap('host', [bad], bad, 'other')],
        proxies: [{ nodes: [bad], mode: 'ipvs', version: bad }],
        notes: [bad],
      });
      const backends = [{ ip: '10.244.1.9', port: 80, node: bad }];
      const destination = { ip: '10.96.0.80', port: 80, protocol: 'TCP' };
      const path = { purpose: 'target', client: { node: bad, pod: bad }, service: bad, destination, backendCount: 1 };
      made.paths = [one.path, one.path.slice(1)].map((hops) => ({ ...path, backends, hops }));
      const output = renderText(made, { colour: false, width: 80, wide }, [{ what: bad, next: one.next[0] }]);
      expect(output.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Cf}\p{Zl}]/u);
      expect(output).not.toMatch(/^HEALTHY/m);
    }),
    { seed: 1, numRuns: 60 },
  );
});

test('controls are spelled out, and wide characters are measured', () => {
  expect(plainText('a\x1b[0m\tb\u202e')).toBe('a\\x1b[0m b\\u{202e}');
  expect(clip('界界界界', 6)).toBe('界界…');
});

test.each([
  [{ isTTY: true, columns: 132 }, {}, { colour: true, width: 132 }],
  [{ isTTY: true, columns: 0 }, { NO_COLOR: '1' }, { colour: false, width: 80 }],
  [{ isTTY: true }, { TERM: 'dumb' }, { colour: false, width: 80 }],
  [{}, { COLUMNS: '200' }, { colour: false, width: 200 }],
  [{}, { COLUMNS: 'wide' }, { colour: false, width: 80 }],
])('the terminal of %j with %j', (stream, env, terminal) => {
  expect(terminalOf(stream, env)).toEqual(terminal);
});
