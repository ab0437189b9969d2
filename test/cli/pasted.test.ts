import { describe, expect, it } from 'vitest';
import { pastedTargets } from '../../src/cli/pasted.ts';
import { fixture } from '../support/cli.ts';
import { runInProcess } from '../support/command-line.ts';

describe.each([
  ['dial tcp 10.96.0.1:443: i/o timeout', '10.96.0.1:443/tcp'],
  ['dial tcp [fd00:96::1]:443: connect: network is unreachable', '[fd00:96::1]:443/tcp'],
  ['read tcp 10.244.1.7:40001->10.96.0.80:80: read: connection reset by peer', '10.96.0.80:80/tcp'],
  ['Get "https://10.96.0.1:443/api?timeout=32s": net/http: TLS handshake timeout', 'https://10.96.0.1:443'],
  [
    'failed calling webhook "v.example.com": Post "https://hook.certs.svc:443/mutate?timeout=10s": context deadline exceeded',
    'https://hook.certs.svc:443',
  ],
  [
    'dial tcp: lookup web.shop on 10.96.0.10:53: read udp 10.244.1.7:4->10.96.0.10:53: i/o timeout',
    '10.96.0.10:53/udp',
  ],
  ['dial tcp: lookup web.shop.svc.cluster.local on 10.96.0.10:53: no such host', 'tcp://web.shop.svc.cluster.local'],
  ['dial tcp: lookup api.example.com on 10.96.0.10:53: no such host', '10.96.0.10:53/udp'],
  [';; communications error to 10.96.0.10#53: timed out', '10.96.0.10:53/udp'],
  ['curl: (6) Could not resolve host: web.shop', 'tcp://web.shop'],
  ['curl: (7) Failed to connect to web.shop port 80 after 3 ms: Connection refused', 'tcp://web.shop:80'],
  ['Error: getaddrinfo EAI_AGAIN registry.example.org', 'kube-system/kube-dns'],
  ['Error: connect ECONNREFUSED 10.96.0.80:80', '10.96.0.80:80'],
  ["HTTPConnectionPool(host='web', port=80): Max retries exceeded with url: /", 'tcp://web:80'],
  ['psql: error: connection to server at "db" (10.96.0.5), port 5432 failed: timeout expired', '10.96.0.5:5432'],
  ['upstream timed out, client: 203.0.113.9, upstream: "http://10.244.1.5:8080/"', 'http://10.244.1.5:8080'],
  ["wget: can't connect to remote host (10.96.0.80): Connection refused", '10.96.0.80'],
])('%s', (line, target) => {
  it('gives its TARGET, quoted or not', () => {
    expect(pastedTargets([line])).toEqual([target]);
    expect(pastedTargets(line.split(' '))).toEqual([target]);
  });
});

it('drops the parts of a URL that may hold a credential', () => {
  expect(pastedTargets(['postgres://app:p@ss@db.shop:5432/orders?password=x', 'shop/web'])).toEqual([
    'postgres://db.shop:5432',
    'shop/web',
  ]);
});

describe('with no subcommand', () => {
  const run = (...words) => runInProcess([...words, '--from', fixture('samples/frozen'), '-o', 'json']);

  it.each([['shop/dns'], ['dial udp 10.96.0.53:53: i/o timeout'], ['dial', 'udp', '10.96.0.53:53:', 'i/o', 'timeout']])(
    '%s is diagnosed',
    async (...words) => {
      const { exitCode, stdout } = await run(...words);
      expect(exitCode).toBe(1);
      expect(JSON.parse(stdout).findings).toContainEqual(
        expect.objectContaining({ code: 'conntrack-stale-udp', services: ['shop/dns'] }),
      );
    },
  );

  it('a line without an address gets the commands to run', async () => {
    const { exitCode, stderr } = await run('context deadline exceeded');
    expect({ exitCode, stderr }).toEqual({ exitCode: 2, stderr: expect.stringContaining('explain timeout') });
  });

  it('a mistyped command is still taken for one', async () => {
    expect((await run('diagnos', 'shop/web')).stderr).toContain('Did you mean diagnose?');
  });
});
