import { parseSocket } from '../../base/net/socket.ts';
import { groupBy } from '../../base/util.ts';
import type { IptablesChain, IptablesRules, IptablesTable } from '../../kernel/types.ts';
import { type ChainNames, newOrder } from './chains.ts';
import type { Names } from './names.ts';

const QUOTED = '"(?:[^"\\\\]|\\\\.)*"';
/** An option that takes a name or free text, with its value; else any one word. */
const PIECE = new RegExp(
  `(-[jg]|--(?:comment|name|[a-z]+-set|[a-z]*log-prefix|[a-z-]*string|path|listed-as|[a-z]+-name)) (${QUOTED}|\\S+)|${QUOTED}|\\S+`,
  'g',
);

function redactRule(rule: string, table: IptablesTable, names: Names, chains: ChainNames): string {
  return rule.replace(PIECE, (piece: string, flag: string | undefined, value: string) => {
    if (flag === undefined) return piece[0] === '"' ? chains.comment(piece) : names.addresses.inText(piece);
    if (value[0] === '"') return `${flag} ${chains.comment(value)}`;
    const isBuiltInTarget = flag === '-j' && !table.chains.has(value) && /^[A-Z]+$/.test(value);
    return isBuiltInTarget ? piece : `${flag} ${chains.rename(value)}`;
  });
}

const targetOf = (rule: string): string => rule.slice(rule.lastIndexOf(' ') + 1);

/** Each rule keeps its place and its share, and takes the endpoint that kube-proxy would now put there. */
function reorder(originals: string[], rules: string[], chains: ChainNames): void {
  const jumps = originals.flatMap((rule, index) => (targetOf(rule).startsWith('KUBE-SEP-') ? index : []));
  for (const places of groupBy(jumps, (index) => originals[index]?.includes('--rcheck')).values()) {
    const targets = places.map((index) => targetOf(originals[index] as string));
    const order = newOrder(targets.map((target) => chains.endpointOf(target)));
    places.forEach((index, at) => {
      const [own, wanted] = [targets[at], targets[order[at] as number]] as [string, string];
      if (own === wanted) return;
      rules[index] = (rules[index] as string)
        .replaceAll(chains.rename(own), chains.rename(wanted))
        .replace(/ -> [^\s"]+/, ` -> ${chains.endpointOf(wanted)?.after}`);
    });
  }
}

function redactTable(table: IptablesTable, names: Names, chains: ChainNames): IptablesTable {
  const entries = [...table.chains].map(([name, chain]): [string, IptablesChain] => {
    const rules = chain.rules.map((rule) => redactRule(rule, table, names, chains));
    if (/^KUBE-(SVC|SVL|XLB)-/.test(name)) reorder(chain.rules, rules, chains);
    return [chains.rename(name), { ...chain, rules }];
  });
  return { ...table, chains: new Map(entries) };
}

/** Without comments, as in a large cluster, an endpoint's port is known by the chain that jumps to it. */
export function learnChains({ tables }: IptablesRules, chains: ChainNames): void {
  const nat = tables.get('nat')?.chains ?? new Map<string, IptablesChain>();
  const comments = new Map<string, string>();
  const jumps = [...nat].flatMap(([chain, { rules }]) =>
    rules.flatMap((rule) => (targetOf(rule).startsWith('KUBE-') ? { chain, rule, target: targetOf(rule) } : [])),
  );
  for (const { rule, target } of jumps) {
    const comment = /--comment "([^"]*\/[^"]*)"/.exec(rule)?.[1];
    if (comment && target !== 'KUBE-MARK-MASQ') comments.set(target, comment);
  }
  for (const { chain, target } of jumps) {
    const comment = comments.get(target) ?? comments.get(chain);
    if (!comment || chains.endpointOf(target)) continue;
    const address = target.startsWith('KUBE-SEP-') ? targetOf(nat.get(target)?.rules.at(-1) ?? '') : '';
    chains.learnFromComment(comment, parseSocket(address));
  }
}

export function redactIptables(rules: IptablesRules, names: Names, chains: ChainNames): IptablesRules {
  return {
    ...rules,
    tables: new Map([...rules.tables].map(([name, table]) => [name, redactTable(table, names, chains)])),
  };
}
