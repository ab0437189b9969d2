const WORD = /"((?:[^"\\]|\\.)*)"|\S+/g;

/** The words of a rule, as `iptables-restore` splits them. */
export function tokenizeIptablesRule(text: string): string[] {
  if (!text.includes('"')) return text.split(' ').filter((word) => word !== '');
  const words: string[] = [];
  WORD.lastIndex = 0;
  for (let word = WORD.exec(text); word; word = WORD.exec(text)) {
    const quoted = word[1];
    words.push(quoted === undefined ? word[0] : quoted.includes('\\') ? quoted.replace(/\\(.)/g, '$1') : quoted);
  }
  return words;
}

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
