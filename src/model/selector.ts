import { DoctorError } from '../base/errors.ts';
import type { Labels } from './objects.ts';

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
