import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { tokenizeIptablesRule } from '../../src/kernel/iptables/options.ts';
import { parseIptablesRule } from '../../src/kernel/iptables/rule.ts';
import { parseNftRule } from '../../src/kernel/nftables/rule.ts';
import { contextFrom } from '../analysis/rules/evidence.ts';
import { sample } from '../analysis/rules/samples.ts';

const kinds = ({ matches, actions }) =>
  `${matches.map(({ kind }) => kind)} > ${actions.map(({ kind }) => kind)}`.trim();

describe('rule parsers', () => {
  it('keep quoted text out of the options', () => {
    expect(tokenizeIptablesRule('-m comment --comment "a \\"b\\" -j DROP"  -j X')).toEqual([
      '-m',
      'comment',
      '--comment',
      'a "b" -j DROP',
      '-j',
      'X',
    ]);
    expect(kinds(parseIptablesRule('-m comment --comment "-j" -j ACCEPT'))).toBe('> accept');
    expect(kinds(parseNftRule('counter packets 1 bytes 2 log prefix "drop " accept comment "drop"'))).toBe('> accept');
  });

  it.each([
    ['-m bpf --bytecode "1,2" -j DROP', 'unknown > drop'],
    ['-p tcp -m tcp --tcp-option 8 -j DROP', 'name,unknown > drop'],
    ['-d example.test -j DROP', 'unknown > drop'],
    ['-j NFQUEUE --queue-num 1', '> unknown'],
    ['-j DNAT --to-destination 10.0.0.1-10.0.0.9', '> unknown'],
    ['-j LOG --log-prefix "x "', '>'],
  ])('iptables: %s', (text, expected) => {
    expect(kinds(parseIptablesRule(text))).toBe(expected);
  });

  it.each([
    ['meta skuid 0 drop', 'unknown > drop'],
    ['ip ttl 1 tcp dport 80 drop', 'name,unknown,name,range > drop'],
    ['queue flags bypass to 98', '> unknown'],
    ['xt match "cpu" xt target "DNAT"', '> unknown'],
    ['meta hour vmap { 1 : drop }', '> unknown'],
    ['dnat ip to numgen random mod 2 map { 0 : 10.0.0.1 . 80, 1 : 10.0.0.2 . 80 }', 'name > map'],
    ['meta l4proto tcp dnat ip6 addr . port to numgen random mod 1 map { 0 : fd00::1 . 80 }', 'name,name > map'],
    [
      'ct status dnat ip saddr . ip daddr . meta l4proto . th dport @hairpin masquerade fully-random',
      'name,name,name,lookup > snat',
    ],
  ])('nft: %s', (text, expected) => {
    expect(kinds(parseNftRule(text))).toBe(expected);
  });

  it("understand all of kube-proxy's rules, and never throw on a mangled one", async () => {
    const rulesets = await Promise.all(
      [1, 2, 3].map(async (n) => (await contextFrom(sample(n), `node-${n}`)).state.rules),
    );
    const textsOf = (tables) => tables.flatMap(({ chains }) => [...chains.values()].flatMap(({ rules }) => rules));
    for (const [parse, texts] of [
      [
        parseIptablesRule,
        textsOf(rulesets.flatMap(({ iptables }) => iptables.flatMap(({ tables }) => [...tables.values()]))),
      ],
      [parseNftRule, textsOf(rulesets.flatMap(({ nftables }) => nftables))],
    ]) {
      expect(texts.length).toBeGreaterThan(50);
      expect(texts.filter((text) => kinds(parse(text)).includes('unknown'))).toEqual([]);
      const words = fc.oneof(fc.constantFrom(...new Set(texts.join(' ').split(' '))), fc.string({ maxLength: 3 }));
      fc.assert(
        fc.property(fc.array(words, { maxLength: 10 }), (parts) => Array.isArray(parse(parts.join(' ')).actions)),
        { seed: 1, numRuns: 3000 },
      );
    }
  });
});
