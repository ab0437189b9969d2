// Random tables and policy rules in a network namespace of its own. The kernel's answer is the right one.
import { execa } from 'execa';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { routeFinder } from '../../src/kernel/network/lookup.ts';
import { parseIpRoute } from '../../src/kernel/network/parse-routes.ts';
import { parseIpRule } from '../../src/kernel/network/parse-rules.ts';
import { describeCluster } from '../support/lab/describe.ts';

const SEEDS = Number(process.env.ROUTE_SEEDS ?? 6);
const DEVICES = ['eth0', 'eth1', 'eth2'];
const FAMILIES = {
  4: {
    address: (x, y) => `10.${x}.${y}.9`,
    range: (x, y) => ['0.0.0.0/0', '10.0.0.0/8', `10.${x}.0.0/16`, `10.${x}.${y}.0/24`, `10.${x}.${y}.9/32`],
    link: (n, host) => `192.168.${n}.${host}`,
    length: 24,
  },
  6: {
    address: (x, y) => `fd00:${x}:${y}::9`,
    range: (x, y) => ['::/0', 'fd00::/16', `fd00:${x}::/32`, `fd00:${x}:${y}::/48`, `fd00:${x}:${y}::9/128`],
    link: (n, host) => `fd99:${n}::${host}`,
    length: 64,
  },
};

function randomNode(version, seed) {
  const { address, range, link, length } = FAMILIES[version];
  const part = fc.integer({ min: 1, max: 3 });
  const anyAddress = fc.tuple(part, part).map(([x, y]) => address(x, y));
  const anyRange = fc.tuple(part, part, fc.nat(4)).map(([x, y, size]) => range(x, y)[size]);
  const sometimes = (words) => fc.oneof(fc.constant(''), fc.constant(''), words);
  const table = fc.constantFrom('main', 'main', '10', '20');
  const type = fc.constantFrom('', '', '', '', 'blackhole', 'unreachable', 'prohibit', 'throw', 'throw');
  const route = fc.tuple(type, anyRange, fc.nat(2), table, fc.integer({ min: 1, max: 3 }));
  const rule = fc.tuple(
    fc.constantFrom('', '', '', 'not'),
    sometimes(anyRange.map((from) => `from ${from}`)),
    sometimes(anyRange.map((to) => `to ${to}`)),
    sometimes(fc.constantFrom('iif eth0', 'iif lo')),
    sometimes(fc.constantFrom('fwmark 1', 'fwmark 2/2')),
    fc.integer({ min: 1, max: 9 }).map((priority) => `priority ${priority}`),
    fc.oneof(
      {
        weight: 5,
        arbitrary: fc
          .tuple(table, sometimes(fc.constantFrom(0, 16).map((n) => `suppress_prefixlength ${n}`)))
          .map((words) => `lookup ${words.join(' ')}`),
      },
      fc.constantFrom('prohibit', 'nop', 'goto 9', 'goto 32766'),
    ),
  );
  const query = fc.record({
    destination: fc.oneof({ weight: 9, arbitrary: anyAddress }, fc.constant(link(1, 1))),
    source: anyAddress,
    inDevice: fc.constantFrom(undefined, 'eth0', 'eth1'),
    mark: fc.nat(3),
  });
  const sample = (shape, numRuns) => fc.sample(shape, { seed, numRuns, unbiased: true });
  const setUp = [
    ...DEVICES.flatMap((name, n) => [
      `link add ${name} up type veth`,
      `link set veth${n} up`,
      `address add ${link(n, 1)}/${length} dev ${name} nodad`,
    ]),
    ...sample(route, 24).map(
      ([kind, to, n, name, metric]) =>
        `route add ${kind} ${to} ${kind ? '' : `via ${link(n, 2)}`} table ${name} metric ${metric}`,
    ),
    ...sample(rule, 6).map((words) => `rule add ${words.join(' ')}`),
  ];
  // The node's own packets have one of its addresses.
  const queries = sample(query, 60).map((each) => (each.inDevice ? each : { ...each, source: link(0, 1) }));
  return { setUp, queries };
}

describeCluster('looking up a route', () => {
  it.each([4, 6])('agrees with `ip route get` in IPv%i', async (version) => {
    const kinds = new Set();
    for (let seed = 1; seed <= SEEDS; seed++) {
      const { setUp, queries } = randomNode(version, seed);
      const ip = `ip -${version}`;
      const gets = queries.map(
        ({ destination, source, inDevice, mark }) =>
          `${ip} -o route get ${destination} from ${source} ${inDevice ? `iif ${inDevice}` : ''} mark ${mark} || echo none`,
      );
      const script = `sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0 net.ipv6.conf.default.accept_dad=0
        ip link set lo up; ${ip} -force -batch - <<END\n${setUp.join('\n')}\nEND
        until ${ip} route show table local | grep -q 'local ${FAMILIES[version].link(2, 1)} '; do sleep 0.05; done
        ${ip} route show table all; echo @; ${ip} rule; echo @; ${gets.join('\n')}`;
      const { stdout } = await execa('unshare', ['--net', 'sh', '-c', script], {
        env: { PATH: `${process.env.PATH}:/usr/sbin` },
      });
      const [routes, rules, answers] = stdout.split('\n@\n').map((part) => part.split('\n'));
      const find = routeFinder({
        routes: parseIpRoute(routes).value,
        rules: parseIpRule(rules).value,
        devices: new Map(),
        neighbours: [],
      });
      for (const [at, query] of queries.entries()) {
        const result = find(query);
        const real = /^local /.test(answers[at]) ? 'local' : (/ via (\S+)/.exec(answers[at])?.[1] ?? 'no-route');
        // A route of several next hops may take any.
        const allowed = result.kind === 'forward' ? result.route.nextHops.map(({ gateway }) => gateway) : [result.kind];
        expect(allowed, `seed ${seed}: ${JSON.stringify(query)}\n${stdout.split('\n@\n', 2).join('\n')}`).toContain(
          real,
        );
        kinds.add(result.kind);
      }
    }
    expect([...kinds].sort()).toEqual(['forward', 'local', 'no-route']);
  });
});
