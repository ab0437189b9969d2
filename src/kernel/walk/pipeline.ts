// A Ruleset arranged as the kernel runs it: for each family and hook, the base chains in order.

import { FAMILIES, type Family } from '../../base/net/address.ts';
import { parseIptablesRule } from '../iptables/rule.ts';
import type { NodeNetwork } from '../network/types.ts';
import { parseNftRule } from '../nftables/rule.ts';
import type { Action, Rule } from '../rule.ts';
import type { IptablesRules, NftTable, Ruleset, VirtualServer } from '../types.ts';
import { Host, type HostInputs } from './host.ts';
import { SetIndex } from './sets.ts';
import type { Chain, Destination, Hook } from './types.ts';

export interface BaseChain {
  chain: Chain;
  hook: Hook;
  priority: number;
  nat: boolean;
  drops: boolean;
  /** Its table holds the running proxy's chains. */
  shared: boolean;
}

/** At `known-flow`, conntrack translates the packets of a connection that it knows. */
export type Stage = BaseChain | 'conntrack' | 'known-flow' | 'ipvs' | 'ipvs-reply';

/** Knowledge of the proxy's rules that the generic walker needs. */
export interface Conventions {
  /** Whether an iptables chain of this name can be the proxy's. */
  ownsChain(table: string, name: string): boolean;
  /** Whether this set or `recent` list remembers clients for session affinity. */
  isAffinityList(name: string): boolean;
  /** What a jump to a chain that the dump lacks is known to do. */
  actionOfMissingChain(name: string): Action | undefined;
  /** Words for a match that the rule may have although the dump does not show it. */
  hiddenMatch(chain: Chain, text: string): string | undefined;
}

export interface HookPipeline {
  host: Host;
  bases: BaseChain[];
  stages: Record<Family, Record<Hook, Stage[]>>;
  sets: SetIndex;
  conventions: Conventions;
  network: NodeNetwork | undefined;
  isLocalPod(ip: string): boolean;
  virtualServer(destination: Destination): VirtualServer | undefined;
  ownsIpvs: boolean;
}

export interface PipelineOptions {
  host: HostInputs;
  conventions: Conventions;
  /** The part that is the running proxy's. By default, all of it. */
  own?: Ruleset;
  /**
   * Runs the proxy's NAT chains first. Of two with equal priority the later loaded runs first, and no dump shows which.
   */
  ownFirst?: boolean;
  /** Takes the policy of iptables' built-in chains, which is not the proxy's to set, to be ACCEPT. */
  ignorePolicies?: boolean;
}

const HOOKS: readonly Hook[] = ['prerouting', 'input', 'forward', 'output', 'postrouting'];
const TABLE_PRIORITIES = new Map(Object.entries({ raw: -300, mangle: -150, filter: 0, security: 50 }));
const IPVS_REPLY_PRIORITIES: Partial<Record<Hook, number>> = { input: 98, forward: 100, output: -99 };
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
  { store, family, table, sets, toolVersion }: Pick<Chain, 'store' | 'family' | 'table' | 'sets' | 'toolVersion'>,
  isOwn: (name: string) => boolean,
): Chain['neighbour'] {
  const made = new Map<string, Chain>();
  return function neighbour(name) {
    const known = made.get(name);
    if (known) return known;
    const texts = source.get(name)?.rules;
    if (!texts) return undefined;
    const chain = {
      store,
      family,
      table,
      name,
      own: isOwn(name),
      texts,
      parsed: [],
      neighbour,
      sets,
      toolVersion,
      index: undefined,
    };
    made.set(name, chain);
    return chain;
  };
}

function iptablesBases(
  { family, backend, tables, toolVersion }: IptablesRules,
  own: Ruleset,
  conventions: Conventions,
): BaseChain[] {
  const ownTables = own.iptables.find((rules) => rules.family === family && rules.backend === backend)?.tables;
  const store = backend ? (`iptables-${backend}` as const) : 'iptables';
  return [...tables].flatMap(([table, { chains }]) => {
    const ownChains = ownTables?.get(table)?.chains;
    const isOwn = (name: string): boolean => conventions.ownsChain(table, name) && ownChains?.has(name) === true;
    const find = chainFinder(chains, { store, family, table, sets: undefined, toolVersion }, isOwn);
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
  if (hook in IPVS_REPLY_PRIORITIES) add('ipvs-reply', IPVS_REPLY_PRIORITIES[hook] as number);
  return entries
    .sort((left, right) => left.order.map((key, at) => key - (right.order[at] as number)).find(Boolean) ?? 0)
    .map(({ stage }) => stage);
}

export function pipelineOf(rules: Ruleset, options: PipelineOptions): HookPipeline {
  const { host, conventions, own = rules, ownFirst = false, ignorePolicies } = options;
  const bases = [
    ...rules.iptables
      .flatMap((iptables) => iptablesBases(iptables, own, conventions))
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
    host: new Host(host),
    bases,
    stages: { IPv4: hooksOf('IPv4'), IPv6: hooksOf('IPv6') },
    sets: new SetIndex(rules.ipsets),
    conventions,
    network: host.network,
    isLocalPod: host.isLocalPod,
    virtualServer: (destination) => (servers.size > 0 ? servers.get(keyOf(destination)) : undefined),
    ownsIpvs: own.virtualServers.length > 0,
  };
}
