import { DoctorError } from '../base/errors.ts';
import type { Labels, Service } from './objects.ts';

export type LabelTest = (labels: Labels | undefined) => boolean;

const KEY = String.raw`[A-Za-z0-9][\w./-]*`;
const EXISTS = new RegExp(String.raw`^(!?)\s*(${KEY})$`);
const EQUALS = new RegExp(String.raw`^(${KEY})\s*(==?|!=)\s*([\w.-]*)$`);
const IN_SET = new RegExp(String.raw`^(${KEY})\s+(in|notin)\s*\(([\w.,\s-]*)\)$`);

/** Whether the labels hold every pair of a Service's selector. */
export function matchesLabels(selector: Labels, labels: Labels | undefined): boolean {
  for (const key in selector) if (labels?.[key] !== selector[key]) return false;
  return true;
}

/** Undefined for a Service whose endpoints no controller chooses. */
export function selectorOf({ spec }: Service): Labels | undefined {
  return spec.selector && Object.keys(spec.selector).length > 0 ? spec.selector : undefined;
}

/** The selector of a NetworkPolicy or a workload. An empty one selects everything. */
export interface LabelSelector {
  matchLabels?: Labels;
  matchExpressions?: { key: string; operator: string; values?: string[] }[];
}

/** An operator that Kubernetes does not know matches nothing. */
export function matchesSelector({ matchLabels, matchExpressions }: LabelSelector, labels: Labels | undefined): boolean {
  if (!matchesLabels(matchLabels ?? {}, labels)) return false;
  return (matchExpressions ?? []).every(({ key, operator, values }) => {
    const value = labels && Object.hasOwn(labels, key) ? labels[key] : undefined;
    const isListed = value !== undefined && (values ?? []).includes(value);
    if (operator === 'In') return isListed;
    if (operator === 'NotIn') return !isListed;
    if (operator === 'Exists') return value !== undefined;
    return operator === 'DoesNotExist' && value === undefined;
  });
}

/** A Service's selector, in kubectl's `-l` syntax. */
export function formatLabels(labels: Labels): string {
  return Object.entries(labels)
    .map(([key, value]) => `${key}=${value}`)
    .sort()
    .join(',');
}

/** In kubectl's `-l` syntax. */
export function formatLabelSelector({ matchLabels, matchExpressions }: LabelSelector): string {
  const expressions = (matchExpressions ?? []).map(({ key, operator, values }) => {
    if (operator === 'Exists') return key;
    if (operator === 'DoesNotExist') return `!${key}`;
    return `${key} ${operator.toLowerCase()} (${(values ?? []).join(',')})`;
  });
  return [formatLabels(matchLabels ?? {}), ...expressions].filter(Boolean).join(',');
}

function parseRequirement(text: string): LabelTest | undefined {
  const [, not, name] = EXISTS.exec(text) ?? [];
  if (name) return (labels) => Object.hasOwn(labels ?? {}, name) === (not === '');
  const [, key, operator, list = ''] = EQUALS.exec(text) ?? IN_SET.exec(text) ?? [];
  if (!key) return undefined;
  const values: (string | undefined)[] = list.split(',').map((value) => value.trim());
  const wanted = operator !== '!=' && operator !== 'notin';
  return (labels) => values.includes(labels?.[key]) === wanted;
}

/** kubectl's `-l` syntax. */
export function parseSelector(text: string): LabelTest {
  const parts = text.trim() === '' ? [] : text.split(/,(?![^(]*\))/);
  const tests = parts.map((part) => {
    const test = parseRequirement(part.trim());
    if (test) return test;
    throw new DoctorError(
      'usage',
      `"${part.trim()}" in the selector "${text}" is not a label requirement`,
      'Write key=value, key!=value, key, !key, "key in (a,b)" or "key notin (a,b)".',
    );
  });
  return (labels) => tests.every((test) => test(labels));
}
