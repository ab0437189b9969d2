// A Ruleset arranged as the kernel runs it: for each family and hook, the base chains in order.

import { FAMILIES, type Family } from '../../base/net/address.ts';
import { parseIptablesRule } from '../iptables/rule.ts';
import { parseNftRule } from '../nftables/rule.ts';
import type { Rule } from '../rule.ts';
import type { IpSet, IptablesRules, NftTable, Ruleset, VirtualServer } from '../types.ts';
import { type Host, type HostInputs, hostOf } from './host.ts';
import type { Chain, Destination, Hook } from './types.ts';

export interface BaseChain {
  chain: Chain;
  hook: Hook;
  priority: number;
  nat: boolean;
  drops: boolean;
  /** Its table holds the running kube-proxy's chains. */
  shared: boolean;
}

export type Stage = BaseChain | 'conntrack' | 'ipvs' | 'known-flow';

export interface HookPipeline {
  host: Host;
  bases: BaseChain[];
  stages: Record<Family, Record<Hook, Stage[]>>;
  ipsets: Map<string, IpSet>;
  virtualServer(destination: Destination): VirtualServer | undefined;
  ownsIpvs: boolean;
}

export interface NetworkOptions {
  host: HostInputs;
  /** The part that is the running kube-proxy's. By default, all of it. */
  own?: Ruleset;
  /** Of two NAT chains with one priority the later loaded runs first, and no dump says which that is. */
  ownFirst?: boolean;
  /** Takes the policy of iptables' built-in chains, which is not kube-proxy's to set, to be ACCEPT. */
  ignorePolicies?: boolean;
}

/** The kubelet writes these too. The nat table's `KUBE-FIREWALL`, in old IPVS releases, is kube-proxy's alone. */
export function isKubeletChain(table: string, name: string): boolean {
  return name === (table === 'nat' ? 'KUBE-MARK-DROP' : 'KUBE-FIREWALL');
}

const HOOKS: readonly Hook[] = ['prerouting', 'input', 'forward', 'output', 'postrouting'];
const TABLE_PRIORITIES = new Map(Object.entries({ raw: -300, mangle: -150, filter: 0, security: 50 }));
const NFT_FAMILIES: Record<Family, string> = { IPv4: 'ip', IPv6: 'ip6' };

function natPriority(hook: Hook): number {
  return hook === 'prerouting' || hook === 'output' ? -100 : 100;
}

export function ruleAt(chain: Chain, index: number): Rule {
  const parse = chain.store === 'nftables' ? parseNftRule : parseIptablesRule;
  chain.parsed[index] ??= parse(chain.texts[index] as string);
  return chain.parsed[index];
}

/** Makes the chains of a table as they are reached. */
function chainFinder(
  source: Map<string, { rules: string[] }>,
  { store, family, table, sets }: Pick<Chain, 'store' | 'family' | 'table' | 'sets'>,
  isOwn: (name: string) => boolean,
): Chain['neighbour'] {
  const made = new Map<string, Chain>();
  return function neighbour(name) {
    const known = made.get(name);
    if (known) return known;
    const texts = source.get(name)?.rules;
    if (!texts) return undefined;
    const chain = { store, family, table, name, own: isOwn(name), texts, parsed: [], neighbour, sets };
    made.set(name, chain);
    return chain;
  };
}

function iptablesBases({ family, backend, tables }: IptablesRules, own: Ruleset): BaseChain[] {
  const ownTables = own.iptables.find((rules) => rules.family === family && rules.backend === backend)?.tables;
  const store = backend ? (`iptables-${backend}` as const) : 'iptables';
  return [...tables].flatMap(([table, { chains }]) => {
    const ownChains = ownTables?.get(table)?.chains;
    const isOwn = (name: string): boolean =>
      name.startsWith('KUBE-') && !isKubeletChain(table, name) && ownChains?.has(name) === true;
    const find = chainFinder(chains, { store, family, table, sets: undefined }, isOwn);
    return HOOKS.flatMap((hook) => {
      const chain = find(hook.toUpperCase());
      const priority = table === 'nat' ? natPriority(hook) : TABLE_PRIORITIES.get(table);
      if (!chain || priority === undefined) return [];
      const drops = chains.get(chain.name)?.policy === 'DROP';
      return [{ chain, hook, priority, nat: table === 'nat', drops, shared: ownChains !== undefined }];
    });
  });
}

function nftBases(source: NftTable, own: Ruleset): BaseChain[] {
  if (source.flags?.includes('dormant')) return [];
  const shared = own.nftables.some(({ family, name }) => family === source.family && name === source.name);
  const table = `${source.family} ${source.name}`;
  return FAMILIES.filter((family) => ['inet', NFT_FAMILIES[family]].includes(source.family)).flatMap((family) => {
    const find = chainFinder(source.chains, { store: 'nftables', family, table, sets: source.sets }, () => shared);
    const bases: BaseChain[] = [];
    for (const [name, { hook: spec }] of source.chains) {
      const hook = spec && HOOKS.find((candidate) => candidate === spec.hook);
      if (!hook) continue;
      const { priority, type, policy } = spec;
      bases.push({ chain: find(name) as Chain, hook, priority, nat: type === 'nat', drops: policy === 'drop', shared });
    }
    return bases;
  });
}

/** Every NAT chain runs from one hook of the NAT core, whatever its own priority, which only orders it there. */
function stagesOf(bases: BaseChain[], hook: Hook, ownFirst: boolean): Stage[] {
  const entries: { stage: Stage; order: number[] }[] = bases
    .filter((base) => base.hook === hook && (base.drops || base.chain.texts.length > 0))
    .map((base) => ({
      stage: base,
      order: [base.nat ? natPriority(hook) : base.priority, base.priority, base.shared === ownFirst ? 0 : 1],
    }));
  const add = (stage: Stage, priority: number): number => entries.push({ stage, order: [priority, -Infinity, 0] });
  if (hook === 'prerouting' || hook === 'output') add('conntrack', -200);
  if (hook !== 'forward') add('known-flow', natPriority(hook));
  if (hook === 'input' || hook === 'output') add('ipvs', hook === 'input' ? 99 : -98);
  return entries
    .sort((left, right) => left.order.map((key, at) => key - (right.order[at] as number)).find(Boolean) ?? 0)
    .map(({ stage }) => stage);
}

export function pipelineOf(rules: Ruleset, options: NetworkOptions): HookPipeline {
  const { host, own = rules, ownFirst = false, ignorePolicies } = options;
  const bases = [
    ...rules.iptables
      .flatMap((iptables) => iptablesBases(iptables, own))
      .map((base) => (ignorePolicies ? { ...base, drops: false } : base)),
    ...rules.nftables.flatMap((table) => nftBases(table, own)),
  ];
  const hooksOf = (family: Family): Record<Hook, Stage[]> => {
    const ofFamily = bases.filter(({ chain }) => chain.family === family);
    return Object.fromEntries(HOOKS.map((hook) => [hook, stagesOf(ofFamily, hook, ownFirst)])) as Record<Hook, Stage[]>;
  };
  const keyOf = ({ ip, port, protocol }: Destination): string => `${protocol} ${ip} ${port}`;
  const servers = new Map(rules.virtualServers.map((server) => [keyOf(server), server]));
  return {
    host: hostOf(host),
    bases,
    stages: { IPv4: hooksOf('IPv4'), IPv6: hooksOf('IPv6') },
    ipsets: rules.ipsets,
    virtualServer: (destination) => (servers.size > 0 ? servers.get(keyOf(destination)) : undefined),
    ownsIpvs: own.virtualServers.length > 0,
  };
}
