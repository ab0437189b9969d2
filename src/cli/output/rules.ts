import type { RulesPart, RulesReport } from '../../run/contract/rules.ts';
import { paint, plainText, type Terminal } from './terminal.ts';

export function renderPart({ lines }: RulesPart): string {
  return lines.map((line) => `${line.replace(/[^\t].*/s, plainText)}\n`).join('');
}

export function renderRules({ node, mode, version, parts }: RulesReport, terminal: Terminal): string {
  const heading = (text: string): string => `${paint(terminal, 'bold', `# ${plainText(text)}`)}\n`;
  const sections = parts.map((part) => heading(`--part ${part.name}, for ${part.loadWith}`) + renderPart(part));
  return [heading(`Expected on ${node}: ${mode} mode, kube-proxy ${version}`), ...sections].join('\n');
}
