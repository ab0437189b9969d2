import { expect, it } from 'vitest';
import { CATALOGUE, FINDING_CODES } from '../../src/analysis/catalogue/index.ts';
import { arrangeByCause } from '../../src/run/causes.ts';
import { finding } from '../cli/reports.ts';

const noReply = finding({ code: 'path-no-reply', severity: 'warning', services: ['shop/web'], nodes: ['node-1'] });
const leading = (fields) =>
  arrangeByCause([noReply, finding({ severity: 'error', nodes: ['node-2'], ...fields })])
    .filter(({ causedBy }) => !causedBy)
    .map(({ code }) => code);

it.each([
  { code: 'rules-dropped', services: ['shop/web'] },
  { code: 'host-forwarding-off', services: [] },
  { code: 'path-tunnel-down', services: [] },
  { code: 'policy-ingress-denied', services: ['shop/web'], nodes: [] },
])("puts unanswered connections under $code, also from the backend's node", (cause) => {
  expect(leading(cause)).toEqual([cause.code]);
});

it.each([
  { code: 'rules-dropped', services: ['shop/other'] },
  { code: 'path-mtu-mismatch', services: [], severity: 'warning' },
  { code: 'endpoints-none', services: ['shop/web'] },
])('does not put them under $code for $services', (other) => {
  expect(leading(other)).toContain('path-no-reply');
});

it('links only to codes that exist', () => {
  const prefixes = Object.values(CATALOGUE).flatMap(({ explains = [], symptomOf = [] }) => [...explains, ...symptomOf]);
  expect(prefixes.filter((prefix) => !FINDING_CODES.some((code) => code.startsWith(prefix)))).toEqual([]);
});
