import { tokenizeIptablesRule } from './rule.ts';

/** An option with its values: `! --dport 53`. */
export interface IptablesOption {
  name: string;
  values: string[];
  negated: boolean;
}

/** Their value is free text, which may look like an option. */
const TEXT_OPTIONS = new Set(['--comment', '--log-prefix', '--nflog-prefix', '--string', '--hex-string']);

export function parseIptablesOptions(rule: string): IptablesOption[] {
  const options: IptablesOption[] = [];
  let negated = false;
  let last: IptablesOption | undefined;
  for (const word of tokenizeIptablesRule(rule)) {
    if (last?.values.length === 0 && TEXT_OPTIONS.has(last.name)) last.values.push(word);
    else if (word === '!') negated = true;
    else if (last && !word.startsWith('-')) last.values.push(word);
    else {
      last = { name: word, values: [], negated };
      options.push(last);
      negated = false;
    }
  }
  return options;
}
