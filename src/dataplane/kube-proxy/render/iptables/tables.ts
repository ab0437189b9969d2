// The tables under construction, and the rules that the iptables and IPVS modes have in common.

import type { Family } from '../../../../base/net/address.ts';
import type { IptablesChain, IptablesRules } from '../../../../kernel/types.ts';
import type { NodeSettings } from '../types.ts';
import { comment } from './spelling.ts';

export class Table {
  readonly chains = new Map<string, IptablesChain>();

  /** Makes the chain if need be. Append to the result to add rules. */
  rulesOf(name: string): string[] {
    const chain = this.chains.get(name) ?? { rules: [] };
    this.chains.set(name, chain);
    return chain.rules;
  }

  /** Jumps to a chain from built-in ones. kube-proxy puts each new jump first. */
  hook(name: string, builtIns: string[], matches: string): void {
    this.rulesOf(name);
    for (const builtIn of builtIns) {
      const rules = [`${matches}-j ${name}`, ...(this.chains.get(builtIn)?.rules ?? [])];
      this.chains.set(builtIn, { policy: 'ACCEPT', rules });
    }
  }
}

export interface Tables {
  filter: Table;
  nat: Table;
}

export function rulesOfTables(family: Family, tables: Record<string, Table>): IptablesRules {
  return { family, tables: new Map(Object.entries(tables).map(([name, { chains }]) => [name, { chains }])) };
}

export function hookNat(nat: Table): void {
  nat.hook('KUBE-SERVICES', ['PREROUTING', 'OUTPUT'], comment('kubernetes service portals'));
  nat.hook('KUBE-POSTROUTING', ['POSTROUTING'], comment('kubernetes postrouting rules'));
}

export function addMasquerading({ nat, filter }: Tables, { mark, randomFully, behaviour }: NodeSettings): void {
  const bit = `0x${mark.toString(16)}`;
  nat.rulesOf('KUBE-MARK-MASQ').push(`-j MARK --set-xmark ${bit}/${bit}`);
  nat
    .rulesOf('KUBE-POSTROUTING')
    .push(
      `-m mark ! --mark ${bit}/${bit} -j RETURN`,
      `-j MARK --set-xmark ${bit}/0x0`,
      `${comment('kubernetes service traffic requiring SNAT')}-j MASQUERADE${randomFully ? ' --random-fully' : ''}`,
    );
  if (behaviour.markDrop) nat.rulesOf('KUBE-MARK-DROP');
  const forward = filter.rulesOf('KUBE-FORWARD');
  forward.push(`${comment('kubernetes forwarding rules')}-m mark --mark ${bit}/${bit} -j ACCEPT`);
  for (const which of behaviour.twoConntrackAccepts ? ['pod source rule', 'pod destination rule'] : ['rule']) {
    const note = comment(`kubernetes forwarding conntrack ${which}`);
    forward.push(`${note}-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT`);
  }
}
