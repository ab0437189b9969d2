import { messageOf } from '../../base/errors.ts';
import { listingOfJson } from '../../kernel/network/json.ts';
import type { Lines, Parsed } from '../../kernel/parsed.ts';
import { isRecord } from '../objects/shape.ts';
import { commandIn, FENCE } from './clutter.ts';
import type { DumpKind } from './hint.ts';

/** The last line of the JSON value that starts at `first`, or the last before it breaks off. */
export function endOfJson(lines: Lines, first: number): number {
  let depth = 0;
  for (let index = first; index < lines.length; index++) {
    const line = lines[index] as string;
    if (!/^[\s"{}[\]]/.test(line) && (FENCE.test(line) || commandIn(line) !== undefined)) return index - 1;
    let inString = false;
    for (let at = 0; at < line.length; at++) {
      const mark = line[at];
      if (mark === '"') inString = !inString;
      else if (inString) at += Number(mark === '\\');
      else if (mark === '{' || mark === '[') depth++;
      else if (mark === '}' || mark === ']') depth--;
    }
    if (depth <= 0) return index;
  }
  return lines.length - 1;
}

export type JsonResult = { value: unknown } | { line: number; cause: string };

/** How many characters the engine quotes before the one that it did not expect. */
const EXCERPT_LEAD = 10;

export function readJson(text: string): JsonResult {
  try {
    return { value: JSON.parse(text) };
  } catch (error) {
    // The engine's message is not passed on: it quotes the input, which may hold a credential.
    const message = messageOf(error);
    const end = text.trimEnd().length;
    const excerpt = /\.\.\."(.*)"(\.\.\.)? is not valid JSON$/s.exec(message)?.[1];
    const near = excerpt ? text.indexOf(excerpt) + EXCERPT_LEAD : /end of JSON/.test(message) ? end : 0;
    const at = Math.min(Number(/position (\d+)/.exec(message)?.[1] ?? near), end);
    const cut = at === end;
    const line = text.slice(0, at).split('\n').length - 1;
    return { line, cause: cut ? 'the JSON ends early, so it seems cut' : 'the JSON that is here is not valid' };
  }
}

export function parseJson(lines: Lines): Parsed<unknown> {
  const result = readJson(lines.join('\n'));
  return 'value' in result ? result : { value: undefined, flaw: { ...result, code: 'truncated' } };
}

/** Goes by the text, so that it also tells what a broken document was. */
export function dumpKindOfJson(text: string): DumpKind | 'objects' | undefined {
  const head = text.slice(0, 4096);
  if (/^\s*\{\s*"nftables"/.test(head)) return 'nftables';
  if (/^\s*\{\s*"kubeproxy\.config\.k8s\.io"/.test(head)) return 'configz';
  if (/"(apiVersion|items|metadata|serverVersion|clientVersion|addressType)"\s*:/.test(head)) return 'objects';
  if (/"addr_info"\s*:/.test(head)) return 'addresses';
  const listing = listingOfJson(head);
  if (listing) return listing;
  if (/^\s*\[/.test(head) && /"port"\s*:/.test(head) && /"result"\s*:/.test(head)) return 'healthz';
  return /^\s*\{\s*"(abi|debug|dev|fs|kernel|net|crypto)\.[\w.-]+"\s*:/.test(head) ? 'sysctls' : undefined;
}

export function recordsIn(value: unknown): Record<string, unknown>[] {
  return Array.isArray(value) ? value.filter(isRecord) : [];
}
