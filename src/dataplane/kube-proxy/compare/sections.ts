// Every kind of kernel state as named blocks of lines, so that one comparison serves them all.

import type { Family } from '../../../base/net/address.ts';
import { groupBy } from '../../../base/util.ts';
import { printAddress } from '../../../kernel/host/print.ts';
import { printIpsetType } from '../../../kernel/ipset/print.ts';
import { printChainDeclaration, printIptablesRule } from '../../../kernel/iptables/print.ts';
import { printRealServer, printServerName, printServerOptions } from '../../../kernel/ipvs/print.ts';
import { printElements, printHook, printSetType } from '../../../kernel/nftables/print.ts';
import type { IptablesRules, NftChain, NftSet, NftTable, Ruleset } from '../../../kernel/types.ts';
import { mayLackComment } from '../render/names.ts';
import { canonicalIptablesRule, canonicalNftElement, canonicalNftRule } from './canonical.ts';
import type { LineParser } from './line.ts';
import {
  bareLine,
  parseIptablesLine,
  parseMemberLine,
  parseNftElementLine,
  parseNftRuleLine,
  parseRealServerLine,
} from './line.ts';
import type { RuleLocation } from './types.ts';

export interface RuleBlock {
  rules: readonly string[];
}

export interface RuleSection<Kind extends RuleBlock = RuleBlock> extends Omit<RuleLocation, 'name'> {
  blocks: ReadonlyMap<string, Kind>;
  /** What a block has besides its rules, such as a hook or a scheduler. */
  traits(block: Kind): string;
  /** The command that makes the block, unless it needs none. */
  declaration(name: string, block: Kind): string | undefined;
  command(name: string, rule: string): string;
  canonical(rule: string, name: string): string;
  parse: LineParser;
}

interface Described extends RuleBlock {
  traits: string;
}

interface SetBlock extends Described {
  kind: 'set' | 'map';
}

const described = { traits: (block: Described): string => block.traits, canonical: (rule: string): string => rule };

function iptablesSections({ family, tables }: IptablesRules): RuleSection[] {
  return Array.from(tables, ([table, { chains }]): RuleSection<RuleBlock & { policy?: string }> => {
    return {
      tool: 'iptables',
      family,
      table,
      kind: 'chain',
      blocks: chains,
      traits: () => '',
      declaration: (name, chain) => (chain.policy ? undefined : printChainDeclaration(name, chain)),
      command: printIptablesRule,
      canonical: (rule, name) => canonicalIptablesRule(rule, !mayLackComment(name, rule)),
      parse: parseIptablesLine,
    };
  });
}

function nftSections(table: NftTable, family: Family): RuleSection[] {
  const where = { tool: 'nftables', family, table: table.name } as const;
  const path = `${table.family} ${table.name}`;
  const braced = (text: string): string => (text ? ` { ${text} }` : '');
  // The members of a dynamic set are learned from traffic.
  const setBlock = (set: NftSet): SetBlock => ({
    kind: set.valueType ? 'map' : 'set',
    traits: `${printSetType(set).join('; ')};`,
    rules: set.flags.includes('dynamic') || set.timeoutSeconds ? [] : printElements(set),
  });
  const tables: RuleSection<Described> = {
    ...where,
    ...described,
    kind: 'table',
    blocks: new Map([[table.name, { traits: table.flags?.includes('dormant') ? 'flags dormant;' : '', rules: [] }]]),
    declaration: (_, { traits }) => `add table ${path}${braced(traits)}`,
    command: (_, rule) => rule,
    parse: parseNftRuleLine,
  };
  const sets: RuleSection<SetBlock> = {
    ...where,
    ...described,
    kind: 'set',
    blocks: new Map(Array.from(table.sets, ([name, set]) => [name, setBlock(set)])),
    declaration: (name, { kind, traits }) => `add ${kind} ${path} ${name}${braced(traits)}`,
    command: (name, element) => `add element ${path} ${name} { ${element} }`,
    canonical: canonicalNftElement,
    parse: parseNftElementLine,
  };
  const chains: RuleSection<NftChain> = {
    ...where,
    kind: 'chain',
    blocks: table.chains,
    traits: printHook,
    declaration: (name, chain) => `add chain ${path} ${name}${braced(printHook(chain))}`,
    command: (name, rule) => `add rule ${path} ${name} ${rule}`,
    canonical: canonicalNftRule,
    parse: parseNftRuleLine,
  };
  return [tables, sets, chains];
}

function ipvsSections({ virtualServers, ipsets, addresses }: Ruleset, family: Family): RuleSection<Described>[] {
  const servers = virtualServers.map((server): [string, Described] => [
    printServerName(server),
    { traits: printServerOptions(server), rules: server.realServers.map(printRealServer) },
  ]);
  const sets = Array.from(ipsets, ([name, set]): [string, Described] => [
    name,
    { traits: printIpsetType({ ...set, family: set.family ?? family }), rules: [...set.members] },
  ]);
  const devices = Array.from(
    groupBy(addresses, ({ device = '' }) => device),
    ([device, bound]): [string, Described] => [device, { traits: '', rules: bound.map(({ ip }) => ip) }],
  );
  return [
    {
      ...described,
      tool: 'ipvs',
      family,
      kind: 'server',
      blocks: new Map(servers),
      declaration: (name, { traits }) => `-A ${name} ${traits}`,
      command: (name, real) => `-a ${name} ${real}`,
      parse: parseRealServerLine,
    },
    {
      ...described,
      tool: 'ipset',
      family,
      kind: 'set',
      blocks: new Map(sets),
      declaration: (name, { traits }) => `create ${name} ${traits}`,
      command: (name, member) => `add ${name} ${member}`,
      parse: parseMemberLine,
    },
    {
      ...described,
      tool: 'addresses',
      family,
      kind: 'device',
      blocks: new Map(devices),
      declaration: () => undefined,
      command: (device, ip) => printAddress({ ip, device }),
      parse: (ip) => ({ ...bareLine('address'), destination: ip }),
    },
  ];
}

export function sectionKey({ tool, table, kind }: Omit<RuleLocation, 'name'>): string {
  return `${tool} ${table ?? ''} ${kind}`;
}

/** Of a ruleset that holds one family, and at most one iptables backend. */
export function sectionsOf(ruleset: Ruleset, family: Family): Map<string, RuleSection> {
  const sections = [
    ...ruleset.iptables.flatMap(iptablesSections),
    ...ruleset.nftables.flatMap((table) => nftSections(table, family)),
    ...ipvsSections(ruleset, family),
  ];
  return new Map(sections.map((section) => [sectionKey(section), section]));
}
