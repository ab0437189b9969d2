import * as z from 'zod';
import { SEVERITIES } from '../../analysis/types.ts';

// Strict, because a misspelt `expires` would accept a finding for ever.
const entry = z.strictObject({
  code: z.string().min(1),
  severity: z.enum(SEVERITIES).describe('The most severe form that is accepted.'),
  services: z.array(z.string()).describe('`namespace/name`, `namespace/*` or `*`.'),
  nodes: z.array(z.string()).describe('Node names, or `*`.'),
  causeId: z.string().optional().describe('When set, only findings with this cause are accepted.'),
  summary: z.string().optional().describe('For the reader. It is not compared.'),
  reason: z.string().regex(/\S/, 'give a reason'),
  expires: z
    .union([z.iso.date(), z.iso.datetime({ offset: true })], 'expected a date such as 2031-01-31')
    .optional()
    .describe('The last day (UTC) or the instant until which the finding is accepted.'),
});

export const BASELINE_FORMAT = z.strictObject({
  $schema: z.string().optional(),
  baselineVersion: z.literal(1),
  accepted: z.array(entry),
});

export type Baseline = z.infer<typeof BASELINE_FORMAT>;
export type BaselineEntry = z.infer<typeof entry>;
