// Hand-made reports, for the shapes and sizes that no recording has.
export const series = (count, make) => Array.from({ length: count }, (_, index) => make(index));

export function finding(fields = {}) {
  const made = {
    code: 'endpoints-none',
    severity: 'error',
    confirmed: true,
    services: ['shop/web'],
    ports: [],
    nodes: ['node-1'],
    summary: 'Traffic goes nowhere',
    evidence: ['the proof'],
    next: [],
    ...fields,
  };
  return { id: [made.code, made.severity, made.services[0], made.services.length, made.nodes].join(' '), ...made };
}

export function gap(check, nodes, reasonCode = 'node-not-ready', reason = 'The kubelet is down. Start it.') {
  const required = ['rules', 'conntrack', 'endpoints'].includes(check);
  return { check, required, nodes, state: 'not-checked', reasonCode, reason };
}

export function report({ findings = [], gaps = [], nodes = ['node-1', 'node-2'], scope = {}, ...fields } = {}) {
  const checked = (check, where) => ({ check, required: true, nodes: where, state: 'checked' });
  const read = (check) =>
    nodes.filter((node) => !gaps.some((each) => each.check === check && each.nodes.includes(node)));
  const failing = findings.some(({ severity, accepted }) => severity === 'error' && !accepted);
  return {
    schemaVersion: 1,
    status: failing ? 'problems' : gaps.some(({ required }) => required) ? 'incomplete' : 'healthy',
    scope: { nodes, sampled: false, targets: [], serviceCount: 5, ...scope },
    proxies: [{ nodes, mode: 'iptables', version: '1.34.3', configSource: 'configz', programmingLatencySeconds: 0.42 }],
    findings,
    coverage: [
      checked('rules', read('rules')),
      checked('conntrack', read('conntrack')),
      checked('endpoints', []),
      ...gaps,
    ],
    notes: [],
    ...fields,
  };
}
