import { expect, it } from 'vitest';
import { proxyFor } from '../../../src/evidence/live/connection/proxy.ts';

it.each([
  ['https://api.lab.invalid', '', true],
  ['https://api.lab.invalid', '*', false],
  ['https://api.lab.invalid', 'other, LAB.invalid', false],
  ['https://api.lab.invalid', '.lab.invalid', false],
  ['https://lab.invalid', '.lab.invalid', true],
  ['https://notlab.invalid', 'lab.invalid', true],
  ['https://api.lab.invalid', 'api.lab.invalid:443', false],
  ['https://api.lab.invalid:6443', 'api.lab.invalid:443', true],
  ['https://198.18.0.1:6443', '198.18.0.0/24', false],
  ['https://198.18.1.1:6443', '198.18.0.0/24', true],
  ['https://[fd00:18::1]:6443', 'fd00:18:0::1', false],
  ['https://127.0.0.1:6443', '', false],
  ['http://api.lab.invalid', '', false],
])('%s with NO_PROXY=%s is proxied: %s', (server, NO_PROXY, proxied) => {
  expect(proxyFor({ server }, { https_proxy: 'proxy.invalid:3128', NO_PROXY })?.href).toBe(
    proxied ? 'http://proxy.invalid:3128/' : undefined,
  );
});

it("prefers the kubeconfig's proxy, and does not quote a bad one", () => {
  const server = 'https://api.lab.invalid';
  expect(proxyFor({ server, 'proxy-url': 'socks5://own.invalid:1' }, { NO_PROXY: '*' })?.host).toBe('own.invalid:1');
  expect(() => proxyFor({ server, 'proxy-url': 'ftp://name:word@own.invalid' }, {})).toThrow(
    /^The kubeconfig's proxy-url is not an http, https or socks5 URL$/,
  );
});
