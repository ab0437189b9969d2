// A report as a grid of Services by nodes. Cells are worked out when they are drawn, never all at once.
import { compareText, pushTo } from '../../base/util.ts';
import type { Coverage, Finding, Report } from '../../run/contract/report.ts';

/** The row for what is wrong with a node itself, and the column for what is wrong in the API's objects. */
export const WHOLE = '';

/** Worst first. `inherited` is an error of the whole node or the whole Service. */
export const CELL_STATES = [
  'error',
  'inherited',
  'warning',
  'unread',
  'info',
  'accepted',
  'not-applicable',
  'ok',
] as const;
export type CellState = (typeof CELL_STATES)[number];

export interface Cell {
  service: string;
  node: string;
}

export interface Grid {
  report: Report;
  /** Worst first, after WHOLE. */
  services: string[];
  nodes: string[];
  findingsAt(cell: Cell): Finding[];
  gapsAt(cell: Cell): Coverage[];
  stateAt(cell: Cell): CellState;
  /** The findings that name this Service, on any node. */
  findingsOf(service: string): Finding[];
}

const rankOf = (state: CellState): number => CELL_STATES.indexOf(state);
const stateOf = (finding: Finding): CellState => (finding.accepted ? 'accepted' : finding.severity);
const orWhole = (names: string[]): string[] => (names.length > 0 ? names : [WHOLE]);

function worst(states: CellState[]): CellState {
  return states.reduce((left, right) => (rankOf(right) < rankOf(left) ? right : left), 'ok');
}

function indexBy<Item>(items: Item[], namesOf: (item: Item) => string[]): Map<string, Item[]> {
  const index = new Map<string, Item[]>();
  for (const item of items) for (const name of orWhole(namesOf(item))) pushTo(index, name, item);
  return index;
}

function worstFirst(names: Iterable<string>, stateOfName: (name: string) => CellState): string[] {
  const ranked = [...new Set(names)]
    .filter((name) => name !== WHOLE)
    .map((name) => ({ name, rank: rankOf(stateOfName(name)) }))
    .sort((left, right) => left.rank - right.rank || compareText(left.name, right.name));
  return [WHOLE, ...ranked.map(({ name }) => name)];
}

export function gridOf(report: Report, services: string[]): Grid {
  const byService = indexBy(report.findings, (finding) => finding.services);
  const byNode = indexBy(report.findings, (finding) => finding.nodes);
  const nodesOf = new Map(report.findings.map((finding) => [finding, new Set(orWhole(finding.nodes))]));
  const coverage = indexBy(report.coverage, ({ check, nodes }) => (check === 'endpoints' ? [WHOLE, ...nodes] : nodes));

  const own = ({ service, node }: Cell): Finding[] =>
    (byService.get(service) ?? []).filter((finding) => nodesOf.get(finding)?.has(node));
  const surrounding = ({ service, node }: Cell): Finding[] =>
    service === WHOLE || node === WHOLE ? [] : [...own({ service: WHOLE, node }), ...own({ service, node: WHOLE })];

  // Rules that are right today do not make a node without kube-proxy fine: nothing will update them.
  const absent = report.findings.filter(({ code }) => code === 'proxy-absent');
  const withoutProxy = new Set(absent.flatMap(({ nodes }) => nodes));
  const unidentified = new Set(report.proxies.flatMap(({ mode, nodes }) => (mode === null ? nodes : [])));

  const readingOf = (node: string): CellState => {
    const required = (coverage.get(node) ?? []).filter((entry) => entry.required);
    if (required.length === 0 || required.some(({ state }) => state === 'not-checked')) return 'unread';
    if (required.some(({ check, state }) => check === 'rules' && state === 'not-applicable')) return 'not-applicable';
    return unidentified.has(node) ? 'unread' : 'ok';
  };

  return {
    report,
    services: worstFirst([...services, ...byService.keys()], (name) => worst((byService.get(name) ?? []).map(stateOf))),
    nodes: worstFirst([...report.scope.nodes, ...byNode.keys()], (name) =>
      worst([readingOf(name), ...(byNode.get(name) ?? []).map(stateOf)]),
    ),
    findingsOf: (service) => byService.get(service) ?? [],
    findingsAt(cell): Finding[] {
      const here = new Set([...own(cell), ...surrounding(cell)]);
      const causes = new Set([...here].map((finding) => finding.causedBy));
      return report.findings.filter((finding) => here.has(finding) || causes.has(finding.id));
    },
    gapsAt: ({ node }) => (coverage.get(node) ?? []).filter(({ state }) => state !== 'checked'),
    stateAt(cell): CellState {
      const inherits = withoutProxy.has(cell.node) || surrounding(cell).some((finding) => stateOf(finding) === 'error');
      return worst([readingOf(cell.node), inherits ? 'inherited' : 'ok', ...own(cell).map(stateOf)]);
    },
  };
}

/** Each word narrows the Services by name, or else the nodes by name, or else the Services by finding code. */
export function filterGrid(grid: Grid, filter: string, onlyFindings: boolean): Grid {
  let services = grid.services.slice(1);
  let nodes = grid.nodes.slice(1);
  for (const word of filter.toLowerCase().split(' ').filter(Boolean)) {
    const matches = (name: string): boolean => name.includes(word);
    if (services.some(matches)) services = services.filter(matches);
    else if (nodes.some(matches)) nodes = nodes.filter(matches);
    else services = services.filter((service) => grid.findingsOf(service).some(({ code }) => matches(code)));
  }
  if (onlyFindings) services = services.filter((service) => grid.findingsOf(service).length > 0);
  return { ...grid, services: [WHOLE, ...services], nodes: [WHOLE, ...nodes] };
}

/** After a refresh that failed, the findings are the last known, and no cell is known to be healthy. */
export function outdated({ report, services }: Grid, { code, message }: { code: string; message: string }): Grid {
  const coverage = report.coverage.map(
    (entry): Coverage => ({ ...entry, state: 'not-checked', reasonCode: code, reason: message }),
  );
  return gridOf({ ...report, coverage }, services);
}
