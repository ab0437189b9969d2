import fc from 'fast-check';
import { expect, it } from 'vitest';
import { parseDuration } from '../../src/base/duration.ts';
import {
  canonicalIp,
  cidrContains,
  familyOf,
  formatCidr,
  ipToNumber,
  numberToIp,
  parseCidr,
} from '../../src/base/net/address.ts';
import { formatSocket, parseSocket } from '../../src/base/net/socket.ts';

it.each([
  ['10.096.0.010', '10.96.0.10'],
  ['FD00:0:0:0:0:0:0:0A', 'fd00::a'],
  ['fd00:0:0:1:0:0:0:1', 'fd00:0:0:1::1'],
  ['::ffff:10.0.0.1', '10.0.0.1'],
  ['10.0.0.256', undefined],
  ['10.0.1', undefined],
  ['fe80::1%eth0', undefined],
])('spells %s as %s', (text, canonical) => {
  expect(canonicalIp(text)).toBe(canonical);
});

it('keeps an address through numbers and sockets', () => {
  const addresses = fc.oneof(fc.ipV4(), fc.ipV6()).map(canonicalIp).filter(Boolean);
  fc.assert(
    fc.property(addresses, fc.nat(65535), (ip, port) => {
      expect(numberToIp(ipToNumber(ip), familyOf(ip))).toBe(ip);
      expect(parseSocket(formatSocket({ ip, port }))).toEqual({ ip, port });
    }),
    { seed: 1 },
  );
});

it('clears host bits, and matches within one family', () => {
  expect(formatCidr(parseCidr('10.244.3.7/16'))).toBe('10.244.0.0/16');
  expect(
    ['10.243.255.255', '10.244.0.0', '10.244.255.255', '10.245.0.0'].map((ip) => cidrContains('10.244.0.0/16', ip)),
  ).toEqual([false, true, true, false]);
  expect(cidrContains('::/0', '10.0.0.1')).toBe(false);
  expect(parseCidr('10.0.0.0/33')).toBeUndefined();
});

it.each([
  ['1m30s', 90_000],
  ['250ms', 250],
  ['1.5h', 5_400_000],
  ['7', 7000],
  ['-1s', undefined],
  ['5 s', undefined],
  ['', undefined],
])('reads the duration "%s"', (text, milliseconds) => {
  expect(parseDuration(text)).toBe(milliseconds);
});
