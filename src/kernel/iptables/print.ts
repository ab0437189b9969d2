import type { IptablesChain, IptablesRules } from '../types.ts';

export function printChainDeclaration(name: string, { policy = '-' }: Pick<IptablesChain, 'policy'>): string {
  return `:${name} ${policy} [0:0]`;
}

export function printIptablesRule(chain: string, rule: string): string {
  return `-A ${chain} ${rule}`;
}

/** For `iptables-restore`. Built-in chains are not declared, since that would set their policy. */
export function printIptables({ tables }: IptablesRules): string[] {
  return [...tables].flatMap(([table, { chains }]) => [
    `*${table}`,
    ...[...chains].flatMap(([name, chain]) => (chain.policy ? [] : printChainDeclaration(name, chain))),
    ...[...chains].flatMap(([name, { rules }]) => rules.map((rule) => printIptablesRule(name, rule))),
    'COMMIT',
  ]);
}
