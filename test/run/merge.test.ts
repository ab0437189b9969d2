import { execa } from 'execa';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { mergeObservations } from '../../src/run/merge.ts';
import { shellCommand } from '../../src/run/next.ts';

const sighting = (service, node, more = {}) => ({
  code: 'conntrack-stale-udp',
  severity: 'error',
  cause: 'one cause',
  services: [service],
  nodes: [node],
  summary: `${service} is wrong`,
  evidence: [],
  next: [],
  confirmed: true,
  ...more,
});

it('never pairs a Service with a node on which it is fine', () => {
  const pairs = fc.uniqueArray(fc.tuple(fc.constantFrom('a', 'b', 'c', 'd'), fc.constantFrom('n1', 'n2', 'n3')), {
    selector: String,
  });
  fc.assert(
    fc.property(pairs, (wrong) => {
      const findings = mergeObservations(wrong.map(([service, node]) => sighting(service, node)));
      const reported = findings.flatMap(({ services, nodes }) =>
        services.flatMap((service) => nodes.map((node) => `${service},${node}`)),
      );
      expect(reported.sort()).toEqual(wrong.map(String).sort());
      expect(new Set(findings.map(({ id }) => id)).size).toBe(findings.length);
    }),
    { seed: 1 },
  );
});

it('folds 3,000 Services into one short finding, whose id ignores order and wording', () => {
  const all = Array.from({ length: 3000 }, (_, index) => sighting(`shop/s${index}`, 'n1'));
  const [finding, ...others] = mergeObservations(all);
  expect([finding.services.length, others.length]).toEqual([3000, 0]);
  expect(finding.summary).toContain('3,000 Services');
  expect(finding.evidence.length).toBeLessThan(30);
  expect(mergeObservations(all.toReversed().map((each) => ({ ...each, summary: 'reworded' })))[0].id).toBe(finding.id);
});

it("gives next commands the run's context and the finding's nodes", () => {
  const next = [
    { why: 'Delete', changes: true, run: 'plugin', args: ['conntrack', 'shop/dns', '--delete'], nodes: 'each' },
  ];
  const context = { kubectl: [], plugin: ['--from', 'saved'], live: ['--context', 'my prod'] };
  const [finding] = mergeObservations(
    [sighting('shop/dns', 'n1', { next }), sighting('shop/dns', 'n2', { next })],
    context,
  );
  expect(finding.next.map(({ command }) => command)).toEqual([
    "kubectl proxy-doctor conntrack shop/dns --context 'my prod' --node n1 --node n2 --delete",
  ]);
});

it('quotes any word so that a shell passes it on unchanged', async () => {
  const words = [
    "it's",
    '$(id)',
    '`id`',
    'a b',
    '"',
    '\\',
    '*',
    '~',
    '!x',
    '[fd00::1]:53',
    '\u001b[2J\n',
    '\u202e',
    '',
  ];
  const command = shellCommand(['printf', '%s\\0', ...words]);
  expect(command).not.toMatch(/[\p{Cc}\p{Cf}]/u);
  expect((await execa('bash', ['-c', command])).stdout.split('\0').slice(0, -1)).toEqual(words);
});
