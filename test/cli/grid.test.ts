import fc from 'fast-check';
import { renderToString } from 'ink';
import { createElement } from 'react';
import stringWidth from 'string-width';
import { expect, test } from 'vitest';
import { ProgressLines } from '../../src/cli/output/progress-view.tsx';
import { filterGrid, gridOf, outdated, WHOLE } from '../../src/cli/ui/grid.ts';
import { firstCursor, INITIAL_STATE, press } from '../../src/cli/ui/state.ts';
import { createView } from '../../src/cli/ui/view.ts';
import { finding, gap, report, series } from './reports.ts';

const SERVICES = ['shop/api', 'shop/dns', 'shop/web'];
const states = (grid, service) => [WHOLE, 'node-1', 'node-2'].map((node) => grid.stateAt({ service, node }));

/** The rows on screen after these keys. */
function rowsAfter(grid, keys, width = 80, height = 24) {
  const view = createView();
  const show = (state) =>
    view(state, { grid, freshness: '', evidenceAt: () => 'none' }, { width, height, colour: false });
  let state = { ...INITIAL_STATE, cursor: firstCursor(grid) };
  for (const key of keys) state = press(state, key.length > 1 ? { name: key } : { sequence: key }, show(state).surface);
  const { top, body, bottom } = show(state).frame;
  return { body: body.map(({ text }) => text), all: [...top, ...body.map(({ text }) => text), ...bottom] };
}

test('a finding marks its own cells, and the worst come first', () => {
  const grid = gridOf(report({ findings: [finding({ nodes: ['node-2'] })] }), SERVICES);
  expect(grid.services).toEqual([WHOLE, 'shop/web', 'shop/api', 'shop/dns']);
  expect(grid.nodes).toEqual([WHOLE, 'node-2', 'node-1']);
  expect(states(grid, 'shop/web')).toEqual(['ok', 'ok', 'error']);
  expect(states(grid, 'shop/api')).toEqual(['ok', 'ok', 'ok']);
});

test('an error of a whole Service marks its row, and one of a whole node its column', () => {
  const grid = gridOf(report({ findings: [finding({ nodes: [] }), finding({ services: [] })] }), SERVICES);
  expect(states(grid, 'shop/web')).toEqual(['error', 'inherited', 'inherited']);
  expect(states(grid, 'shop/api')).toEqual(['ok', 'inherited', 'ok']);
  expect(states(grid, WHOLE)).toEqual(['ok', 'error', 'ok']);
});

test('what was not read is never ok', () => {
  const note = finding({ severity: 'info' });
  const partly = gridOf(
    report({ findings: [note], gaps: [gap('conntrack', ['node-1']), gap('endpoints', [])] }),
    SERVICES,
  );
  expect(states(partly, 'shop/web')).toEqual(['unread', 'unread', 'ok']);
  expect(states(gridOf(report({ coverage: [] }), SERVICES), 'shop/web')).toEqual(['unread', 'unread', 'unread']);
  const failed = outdated(gridOf(report({ findings: [finding()] }), SERVICES), {
    code: 'api-unreachable',
    message: '',
  });
  expect(states(failed, 'shop/web')).toEqual(['unread', 'error', 'unread']);
});

test.each([
  ['DNS', ['shop/dns'], 2],
  ['node-2 api', ['shop/api'], 1],
  ['endpoints-', ['shop/web'], 2],
  ['nothing', [], 2],
])('the filter %j', (filter, services, nodeCount) => {
  const grid = filterGrid(gridOf(report({ findings: [finding()] }), SERVICES), filter, false);
  expect([grid.services.slice(1), grid.nodes.length - 1]).toEqual([services, nodeCount]);
});

const nodes = series(100, (at) => `ip-10-0-${at % 3}-${at}.eu-west-1.compute.internal`);
const services = series(10_000, (at) => `shop/web-${String(at).padStart(5, '0')}`);
const large = gridOf(report({ nodes, findings: [finding({ services, nodes: [nodes[50]] })] }), services);

test('of 10,000 Services on 100 nodes, only the cells on screen are looked at', () => {
  let looks = 0;
  const stateAt = (cell) => {
    looks++;
    return large.stateAt(cell);
  };
  const { body } = rowsAfter({ ...large, stateAt }, ['G']);
  expect(body[0]).toMatch(/API +50 +0 +12 .*>$/);
  expect(body.at(-1)).toMatch(/^> shop\/web-09999 +· +\[X\] +·/);
  expect(looks).toBeLessThan(2 * 80 * 24);
});

test('whatever the keys and the window, the grid fits and the cursor is on screen', () => {
  const keys = fc.array(fc.constantFrom('up', 'down', 'left', 'right', 'pagedown', 'G', 'g', '$', '0', 'p'), {
    maxLength: 6,
  });
  const grid = gridOf(large.report, services);
  fc.assert(
    fc.property(keys, fc.integer({ min: 40, max: 220 }), fc.integer({ min: 10, max: 60 }), (pressed, width, height) => {
      const { body, all } = rowsAfter(grid, pressed, width, height);
      expect(all.length).toBeLessThanOrEqual(height);
      expect(body.filter((row) => stringWidth(row) > width)).toEqual([]);
      expect(body.filter((row) => /\[.\]/.test(row))).toHaveLength(1);
    }),
    { seed: 1, numRuns: 25 },
  );
});

test('progress for 100 nodes takes ten rows, and shows those that hold the run up', () => {
  const phases = new Map(nodes.map((node, at) => [node, at === 99 ? 'confirming' : 'done']));
  const screen = { width: 80, height: 24, colour: false };
  const rows = renderToString(createElement(ProgressLines, { phases, elapsedMs: 2000, screen })).split('\n');
  expect(rows).toHaveLength(10);
  expect(rows[0]).toContain('100 nodes: 1 confirming, 99 done (2 s)');
  expect(rows[1]).toBe(`  confirming  ${nodes[99]}`);
});

test('a node without kube-proxy is never ok, whatever its rules are', () => {
  const absent = finding({ code: 'proxy-absent', severity: 'warning', services: ['shop/api'], nodes: ['node-2'] });
  expect(states(gridOf(report({ findings: [absent] }), SERVICES), 'shop/web')).toEqual(['ok', 'ok', 'inherited']);
  const proxies = [{ nodes: ['node-1'], mode: null, version: null, configSource: 'inferred' }];
  expect(states(gridOf(report({ proxies }), SERVICES), 'shop/web')).toEqual(['ok', 'unread', 'ok']);
});
