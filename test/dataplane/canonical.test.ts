import { describe, expect, it } from 'vitest';
import {
  canonicalIptablesRule,
  canonicalNftElement,
  canonicalNftRule,
} from '../../src/dataplane/kube-proxy/compare/canonical.ts';

describe('iptables rules', () => {
  it.each([
    ['-d 10.0.0.1/32 -p tcp -m tcp --dport 80 -j ACCEPT', '-m tcp -p 6 --dport 80 -d 10.0.0.1 -j ACCEPT'],
    ['-j MARK --set-xmark 0x4000/0x4000', '-j MARK --or-mark 0x00004000'],
    ['-j MARK --set-xmark 0x4000/0x0', '-j MARK --xor-mark 0x4000'],
    [
      '-m statistic --mode random --probability 0.33333333349 -j A',
      '-m statistic --mode random --probability 0.3333333333 -j A',
    ],
    ['-m recent --set --name A --mask 255.255.255.255 --rsource -j B', '-m recent --name A --set -j B'],
    ['-j REJECT --reject-with icmp-port-unreachable', '-j REJECT'],
    ['-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT', '-m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT'],
    [
      '-m comment --comment "a/b" -m nfacct --nfacct-name  n -j A',
      '-m nfacct --nfacct-name n -m comment --comment a/b -j A',
    ],
  ])('are the same: %s', (one, other) => {
    expect(canonicalIptablesRule(one)).toBe(canonicalIptablesRule(other));
  });

  it.each([
    ['-s 10.0.0.0/8 -j A', '! -s 10.0.0.0/8 -j A'],
    ['-s 10.0.0.1/32 -j A', '-d 10.0.0.1/32 -j A'],
    ['-j A', '! -s 0.0.0.0/0 -j A'],
    ['-j A', '-g A'],
    ['-j A', '-m socket -j A'],
    ['-j REJECT', '-j REJECT --reject-with tcp-reset'],
    ['-m recent --set --rsource', '-m recent --set --rdest'],
    ['-m statistic --probability 0.50000000000', '-m statistic --probability 0.50010000000'],
    ['-m set --match-set S dst,dst -j A', '-m set --match-set S src,dst -j A'],
  ])('differ: %s and %s', (one, other) => {
    expect(canonicalIptablesRule(one)).not.toBe(canonicalIptablesRule(other));
  });
});

describe('nftables rules', () => {
  it.each([
    [
      'ip saddr != { 10.0.0.0/23, 192.0.2.1-192.0.2.2 } drop',
      'ip saddr != { 192.0.2.2, 10.0.1.0/24, 10.0.0.0/24, 192.0.2.1 } drop',
    ],
    ['ip6 daddr fd00:96::/112 drop', 'ip6 daddr { fd00:96::/112 } drop'],
    ['reject', 'reject with icmp port-unreachable'],
    ['reject', 'reject with icmpv6 type port-unreachable'],
    ['meta l4proto udp dnat to 10.0.0.1:53', 'meta l4proto 17 dnat ip to 10.0.0.1:53'],
    ['meta mark & 0x00004000 == 0x00000000 return', 'meta mark ! 0x00004000 return'],
    ['ct state new jump services', 'ct state 0x8 counter packets 4 bytes 80 jump "services"'],
    ['numgen random mod 2 vmap { 0 : goto a, 1 : goto b }', 'numgen random mod 2 vmap { 1 : goto b, 0 : goto a }'],
  ])('are the same: %s', (one, other) => {
    expect(canonicalNftRule(one)).toBe(canonicalNftRule(other));
  });

  it.each([
    ['ip saddr != 10.0.0.0/24 drop', 'ip saddr 10.0.0.0/24 drop'],
    ['ip saddr != { 10.0.0.0/24, 10.0.2.0/24 } drop', 'ip saddr != 10.0.0.0/22 drop'],
    ['reject', 'reject with tcp reset'],
    ['jump a', 'goto a'],
    ['meta mark & 0x00004000 == 0x00000000 return', 'meta mark & 0x00004000 != 0x00000000 return'],
    ['numgen random mod 2 vmap { 0 : goto a, 1 : goto b }', 'numgen random mod 2 vmap { 0 : goto a, 1 : goto a }'],
  ])('differ: %s and %s', (one, other) => {
    expect(canonicalNftRule(one)).not.toBe(canonicalNftRule(other));
  });

  it('has elements that are the same whatever their comment and the spelling of their protocol', () => {
    expect(canonicalNftElement('10.0.0.6 . 17 . 6 comment "a/b" : drop')).toBe('10.0.0.6 . udp . 6 : drop');
  });
});
