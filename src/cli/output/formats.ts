import { renderData } from '../../base/serialize.ts';
import type { Report } from '../../run/contract/report.ts';
import { renderEndpointTable } from './endpoint-table.ts';
import { type AuditOptions, renderJunit } from './junit.ts';
import { renderMarkdown } from './markdown.ts';
import { renderPrometheus } from './prometheus.ts';
import { renderText } from './text.ts';
import type { Untested } from './text-coverage.ts';

export const REPORT_FORMATS = ['text', 'wide', 'json', 'yaml', 'junit', 'markdown', 'prometheus'] as const;
export type ReportFormat = (typeof REPORT_FORMATS)[number];

export interface RenderOptions extends AuditOptions {
  colour: boolean;
  width: number;
  untested?: Untested[];
}

/** The whole output, with its final newline. */
export function renderReport(report: Report, format: ReportFormat, options: RenderOptions): string {
  switch (format) {
    case 'text':
    case 'wide': {
      const wide = format === 'wide';
      const table = renderEndpointTable(report.endpoints ?? [], options, wide);
      return `${table && `${table}\n`}${renderText(report, { colour: options.colour, width: options.width, wide }, options.untested)}`;
    }
    case 'json':
    case 'yaml':
      return renderData(report, format);
    case 'junit':
      return renderJunit(report, options);
    case 'markdown':
      return renderMarkdown(report, options.untested);
    case 'prometheus':
      return renderPrometheus(report);
  }
}
