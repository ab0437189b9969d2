// Reads `conntrack -L -o xml`, by respelling each flow as a plain line.
import { type Lines, lastTextLine, type Parsed } from '../parsed.ts';
import type { Flow } from '../types.ts';
import { parseConntrack } from './parse.ts';

function plainLine(xml: string): string {
  const tag = (name: string, within = xml): string | undefined => new RegExp(`<${name}>([^<]*)<`).exec(within)?.[1];
  const tuple = (direction: string): string => {
    const meta = xml.split(`<meta direction="${direction}">`)[1]?.split('</meta>')[0] ?? '';
    return ['src', 'dst', 'sport', 'dport'].map((name) => `${name}=${tag(name, meta) ?? ''}`).join(' ');
  };
  const [, number, protocol] = /<layer4 protonum="(\d+)" protoname="(\w+)"/.exec(xml) ?? [];
  const zone = tag('zone');
  return [
    `${protocol} ${number}`,
    tag('timeout'),
    tag('state'),
    tuple('original'),
    xml.includes('<unreplied/>') && '[UNREPLIED]',
    tuple('reply'),
    xml.includes('<assured/>') && '[ASSURED]',
    zone && `zone=${zone}`,
  ]
    .filter(Boolean)
    .join(' ');
}

export function parseConntrackXml(lines: Lines): Parsed<Flow[]> {
  const plain = lines.map((text) =>
    text.endsWith('</flow>') ? plainLine(text) : /^<\/?conntrack>$/.test(text) ? '' : text,
  );
  const parsed = parseConntrack(plain);
  if (lines.includes('<conntrack>') && lines.includes('</conntrack>')) return parsed;
  return { ...parsed, flaw: { line: lastTextLine(lines), code: 'truncated', cause: 'the XML document is not whole' } };
}
