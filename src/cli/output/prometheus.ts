// Prometheus' text format. Samples have no timestamps: the textfile collector and the Pushgateway refuse them.
import { SEVERITIES } from '../../analysis/types.ts';
import { compareText } from '../../base/util.ts';
import type { Finding, Report } from '../../run/contract/report.ts';
import { plainText } from './terminal.ts';

type MetricLabels = Record<string, string | boolean>;
type LabelledValue = [labels: MetricLabels, value: number];

const STATUSES: Report['status'][] = ['healthy', 'problems', 'incomplete'];

function labelText(labels: MetricLabels): string {
  const pairs = Object.entries(labels).map(
    ([name, value]) => `${name}="${plainText(String(value)).replace(/[\\"]/g, '\\$&')}"`,
  );
  return pairs.length > 0 ? `{${pairs.join(',')}}` : '';
}

/** Samples with the same labels are added up, since a series may appear only once. */
function gauge(suffix: string, help: string, samples: LabelledValue[]): string {
  if (samples.length === 0) return '';
  const name = `proxy_doctor_${suffix}`;
  const series = new Map<string, number>();
  for (const [labels, value] of samples) {
    const text = labelText(labels);
    series.set(text, (series.get(text) ?? 0) + value);
  }
  const lines = [...series]
    .sort(([left], [right]) => compareText(left, right))
    .map(([labels, value]) => `${name}${labels} ${value}\n`);
  return `# HELP ${name} ${help}\n# TYPE ${name} gauge\n${lines.join('')}`;
}

function labelsOf({ code, severity, accepted }: Finding): MetricLabels {
  return { code, severity, accepted: accepted !== undefined };
}

function serviceSamples(finding: Finding): LabelledValue[] {
  return finding.services.map((key) => {
    const [namespace = '', service = ''] = key.split('/');
    return [{ namespace, service, ...labelsOf(finding) }, 1];
  });
}

export function renderPrometheus({ status, scope, findings, coverage }: Report): string {
  const open = findings.filter(({ accepted }) => !accepted);
  return [
    gauge(
      'status',
      'The status of the run: 1 for the one that applies.',
      STATUSES.map((each) => [{ status: each }, Number(each === status)]),
    ),
    gauge('scope_nodes', 'Nodes in scope.', [[{}, scope.nodes.length]]),
    gauge('scope_services', 'Services in scope.', [[{}, scope.serviceCount]]),
    gauge(
      'open_findings',
      'Findings that no baseline accepts.',
      SEVERITIES.map((each) => [{ severity: each }, open.filter(({ severity }) => severity === each).length]),
    ),
    gauge(
      'findings',
      'Findings of each code.',
      findings.map((finding) => [labelsOf(finding), 1]),
    ),
    gauge('service_findings', 'Findings that name a Service.', findings.flatMap(serviceSamples)),
    gauge(
      'node_findings',
      'Findings that name a node.',
      findings.flatMap((finding) => finding.nodes.map((node): LabelledValue => [{ node, ...labelsOf(finding) }, 1])),
    ),
    gauge(
      'coverage',
      'Nodes in each state of each check. A check of the API counts as one.',
      coverage.flatMap(({ check, required, state, nodes }): LabelledValue[] => [
        [{ check, required, state }, Math.max(nodes.length, 1)],
        [{ check, required, state: 'not-checked' }, 0],
      ]),
    ),
  ].join('');
}
