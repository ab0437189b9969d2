import fc from 'fast-check';
import { marked } from 'marked';
import { SaxesParser } from 'saxes';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { REPORT_FORMATS, renderReport } from '../../src/cli/output/formats.ts';
import { finding, report } from '../support/reports.ts';

const render = (value, format, options = {}) => renderReport(value, format, { colour: false, width: 80, ...options });
const SEEDED = { seed: 5, numRuns: 100 };

const PIECES = [
  ...['\x1b[2J', '\x9b', '\0', '\r', '\n', '\u202e', '\u2028', '\ud800', '\uffff', '\t', '    ', ' ', 'word', 'é'],
  ...['"', "'", '\\', '<b>', '</failure>', ']]>', '&amp;', '<!--', '}', '{'],
  ...['```', '`', '~~~', '|', '# ', '- ', '1. ', '> ', '---', '=', '**', '_', '[a](b)', '![a](b)'],
  ...['https://a.example', 'www.a.example', 'me@a.example', 'no', '10:53', '1e3', ': '],
];
const hostile = fc.array(fc.constantFrom(...PIECES), { maxLength: 6 }).map((pieces) => `${pieces.join('')}x`);

/** Has the text in every field that a cluster or a file can fill. */
const reportWith = (text) =>
  report(
    [{}, { id: 'aaaaaaaa', accepted: { reason: text } }].map((more) =>
      finding({
        services: [`${text}/${text}`],
        nodes: [text],
        summary: text,
        evidence: [text, text],
        next: [{ why: text, changes: true, command: text, node: text }],
        ...more,
      }),
    ),
    {
      scope: { nodes: [text], sampled: false, targets: [text], serviceCount: 1 },
      proxies: [{ nodes: [text], mode: 'iptables', version: text, configSource: 'flags' }],
      coverage: [
        { check: 'rules', required: true, nodes: [text], state: 'not-checked', reasonCode: text, reason: text },
      ],
      notes: [text],
      endpoints: [
        {
          service: text,
          name: text,
          port: 80,
          protocol: 'TCP',
          family: 'IPv4',
          usable: false,
          ready: 0,
          total: 1,
          reasons: [text],
          endpoints: [{ state: 'unready', pod: text, node: text, reason: text }],
        },
      ],
    },
  );

/** saxes throws at anything that is not well-formed. */
function elementsOf(xml) {
  const elements = [];
  const parser = new SaxesParser();
  parser.on('opentag', ({ name, attributes }) => elements.push({ tag: name, ...attributes }));
  parser.write(xml).close();
  return elements;
}

const tagsOf = (markdown) => marked.parse(markdown, { async: false }).match(/<[^>]*>/g);

describe('hostile text', () => {
  const holds = (test) => fc.assert(fc.property(hostile, test), SEEDED);

  it.each(REPORT_FORMATS)('leaves no control character in %s', (format) => {
    holds((text) => {
      expect(render(reportWith(text), format)).not.toMatch(/(?!\n)[\p{Cc}\u202e\u2028]/u);
    });
  });

  it('comes back whole from JSON and from both versions of YAML', () => {
    holds((padded) => {
      for (const value of [reportWith(padded), reportWith(padded.slice(0, -1))]) {
        expect(JSON.parse(render(value, 'json'))).toEqual(value);
        expect(parse(render(value, 'yaml'), { version: '1.1' })).toEqual(value);
        expect(parse(render(value, 'yaml'), { version: '1.2' })).toEqual(value);
      }
    });
  });

  it('adds no element to JUnit', () => {
    const tags = (text) => elementsOf(render(reportWith(text), 'junit')).map(({ tag }) => tag);
    holds((text) => {
      expect(tags(text)).toEqual(tags('plain'));
    });
    expect(elementsOf(render(reportWith('<a href="b">&'), 'junit'))).toContainEqual({
      tag: 'failure',
      type: 'error',
      message: '<a href="b">&',
    });
  });

  it('adds no markup to Markdown', () => {
    const plain = tagsOf(render(reportWith('plain'), 'markdown'));
    holds((text) => {
      expect(tagsOf(render(reportWith(text), 'markdown'))).toEqual(plain);
    });
  });

  it('adds no sample or label to Prometheus', () => {
    const skeleton = (text) => render(reportWith(text), 'prometheus').replace(/"(?:[^"\\\n]|\\[\\"])*"/g, '""');
    holds((text) => {
      expect(skeleton(text)).toBe(skeleton('plain'));
    });
  });
});

const MIXED = report(
  [
    finding({ services: ['shop/web', 'shop/dns'] }),
    finding({ id: 'bbbbbbbb', nodes: ['node-2'] }),
    finding({ id: 'cccccccc', code: 'endpoints-none', severity: 'warning', nodes: [] }),
    finding({ id: 'dddddddd', code: 'host-forwarding-off', services: [], accepted: { reason: 'known' } }),
  ],
  {
    coverage: [
      { check: 'rules', required: true, nodes: ['node-1', 'node-2'], state: 'checked' },
      {
        check: 'conntrack',
        required: true,
        nodes: ['node-2'],
        state: 'not-checked',
        reasonCode: 'tool-missing',
        reason: 'No conntrack',
      },
      {
        check: 'proxy',
        required: false,
        nodes: ['node-2'],
        state: 'not-checked',
        reasonCode: 'forbidden',
        reason: 'No log',
      },
    ],
  },
);

it.each([
  [{}, { failures: 2, errors: 1, skipped: 2 }],
  [{ failOn: 'warning' }, { failures: 3, errors: 1, skipped: 2 }],
  [
    { failOn: 'never', allowIncomplete: true },
    { failures: 0, errors: 0, skipped: 3 },
  ],
])('fails the JUnit cases that fail the run under %o', (options, expected) => {
  const [totals, ...rest] = elementsOf(render(MIXED, 'junit', options));
  const count = (name) => rest.filter(({ tag }) => tag === name).length;
  expect({ failures: count('failure'), errors: count('error'), skipped: count('skipped') }).toEqual(expected);
  expect(totals).toMatchObject({ tests: '7', failures: `${expected.failures}`, errors: `${expected.errors}` });
});

it('gives Prometheus each series once, and zeros to alert on', () => {
  const samples = render(MIXED, 'prometheus')
    .split('\n')
    .filter((line) => line.startsWith('proxy'));
  expect(new Set(samples.map((line) => line.replace(/ \d+$/, ''))).size).toBe(samples.length);
  expect(samples).toEqual(
    expect.arrayContaining([
      'proxy_doctor_status{status="healthy"} 0',
      'proxy_doctor_status{status="problems"} 1',
      'proxy_doctor_open_findings{severity="error"} 2',
      'proxy_doctor_open_findings{severity="info"} 0',
      'proxy_doctor_service_findings{namespace="shop",service="web",code="rules-missing",severity="error",accepted="false"} 2',
      'proxy_doctor_node_findings{node="node-1",code="host-forwarding-off",severity="error",accepted="true"} 1',
      'proxy_doctor_coverage{check="rules",required="true",state="not-checked"} 0',
      'proxy_doctor_coverage{check="conntrack",required="true",state="not-checked"} 1',
    ]),
  );
});

it('lists accepted findings and gaps in Markdown', () => {
  expect(render(MIXED, 'markdown')).toMatch(
    /^# proxy-doctor: problems found.*`rules-missing`.*## Accepted findings.*Accepted: known.*\| conntrack \(required\) \| not checked \| node-2 \| No conntrack \|/s,
  );
});
