export const finding = (fields = {}) => ({
  id: '3f1c9a70',
  causeId: '0a1b2c3d',
  code: 'rules-missing',
  severity: 'error',
  confirmed: true,
  services: ['shop/web'],
  ports: [],
  nodes: ['node-1'],
  summary: 'shop/web has no rules',
  evidence: [],
  next: [],
  ...fields,
});

export const report = (findings, fields = {}) => ({
  schemaVersion: 1,
  status: 'problems',
  scope: { nodes: ['node-1', 'node-2'], sampled: false, targets: [], serviceCount: 3 },
  proxies: [],
  findings,
  coverage: [{ check: 'rules', required: true, nodes: ['node-1'], state: 'checked' }],
  notes: [],
  ...fields,
});
