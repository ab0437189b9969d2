// The files in fixtures/forms are what the real tools printed for one state of one kernel.
import { describe, expect, it } from 'vitest';
import { reprint } from '../../src/evidence/capture/reprint.ts';
import { parseReading } from '../../src/evidence/reading.ts';
import { form, sample, stateOf } from './support.ts';

const tablesOf = (state, family = 'IPv4') => state.rules.iptables.find((rules) => rules.family === family).tables;
const joined = (...paths) => paths.map(form).join('');

describe('iptables', () => {
  const clean = tablesOf(stateOf({ dump: form('iptables/save') }));
  const clean6 = tablesOf(stateOf({ dump: form('iptables/save6') }), 'IPv6');

  it('reads chains, policies and rules', () => {
    expect([...clean.keys()].sort()).toEqual(['filter', 'mangle', 'nat']);
    expect(clean.get('nat').chains.get('OUTPUT')).toEqual({
      policy: 'ACCEPT',
      rules: ['-m comment --comment "kubernetes service portals" -j KUBE-SERVICES'],
    });
  });

  it.each([
    ['with counters', ['save-counters']],
    ['-S', ['S-nat', 'S-filter', 'S-mangle']],
    ['-S -v', ['Sv-nat', 'S-filter', 'S-mangle']],
    ['-L -n -v', ['Lnv-filter', 'Lnv-nat', 'Lnv-mangle']],
    ['-L -n -v -x --line-numbers', ['Lnvx-numbered-nat', 'Lnv-filter', 'Lnv-mangle']],
    ['-L of the legacy backend', ['legacy-Lnv-nat', 'Lnv-filter', 'Lnv-mangle']],
  ])('%s equals iptables-save, in one file of any name', (_, paths) => {
    const state = stateOf({ 'a.txt': joined(...paths.map((path) => `iptables/${path}`)) });
    expect(tablesOf(state)).toEqual(clean);
    expect(state.gaps['iptables-nft']).toBeUndefined();
  });

  it.each(['S6', 'Lnv6'])('%s equals ip6tables-save', (name) => {
    const state = stateOf({
      'a.txt': joined(...['nat', 'filter', 'mangle'].map((table) => `iptables/${name}-${table}`)),
    });
    expect(tablesOf(state, 'IPv6')).toEqual(clean6);
    expect(state.gaps['ip6tables-nft']).toBeUndefined();
  });

  it('tells the families of four unnamed -S files apart', () => {
    const state = stateOf({ ...['S6-filter', 'S-nat', 'S-filter', 'S6-nat'].map((name) => form(`iptables/${name}`)) });
    expect(tablesOf(state, 'IPv6').get('filter')).toEqual(clean6.get('filter'));
    expect([state.gaps['iptables-nft'], state.gaps['ip6tables-nft']]).toEqual([undefined, undefined]);
  });

  it("respells IPVS mode's set and ipvs matches", () => {
    const saved = stateOf({ dump: sample('healthy/nodes/node-3/iptables-nft-save.txt') });
    expect(tablesOf(stateOf({ dump: form('ipvs/iptables-Lnv') }))).toEqual(tablesOf(saved));
  });

  it('keeps what it cannot respell as an unknown match', () => {
    const text = form('iptables/Lnv-filter').replace('ctstate INVALID', 'ctstate INVALID limit: avg 3/min');
    expect(tablesOf(stateOf({ text })).get('filter').chains.get('KUBE-FORWARD').rules[0]).toContain(
      '-m unknown --listed-as "limit: avg 3/min"',
    );
  });

  it('takes the backend from the header over the name, and leaves the other unread', () => {
    const state = stateOf({ 'iptables-nft-save.txt': form('iptables/legacy-save') });
    expect(state.rules.iptables.map(({ backend }) => backend)).toEqual(['legacy']);
    expect(state.gaps['iptables-legacy']).toBeUndefined();
    expect(state.gaps['iptables-nft'].reasonCode).toBe('not-collected');
  });

  it('does not guess the backend from a release whose header hides it', () => {
    const text = form('iptables/save').replace(/iptables-nft-save v\S+ \(nf_tables\)/g, 'iptables-save v1.8.7');
    expect(stateOf({ text }).rules.iptables.map(({ backend }) => backend)).toEqual([undefined]);
  });

  it('keeps the warning that legacy tables exist', () => {
    const { gaps } = stateOf({ 'iptables-save.txt': form('iptables/nft-save-with-warning') });
    expect(gaps['iptables-nft']).toBeUndefined();
    expect(gaps['iptables-legacy'].reasonCode).toBe('legacy-tables-present');
  });

  it('counts several forms of one table once', () => {
    const state = stateOf({ 'iptables-nat.txt': form('iptables/Lnv-nat'), 'iptables-save.txt': form('iptables/save') });
    expect(state.rules.iptables).toHaveLength(1);
    expect(tablesOf(state)).toEqual(clean);
  });
});

describe('nftables', () => {
  const clean = stateOf({ dump: form('nftables/list') }).rules.nftables;

  it('reads hooks, sets, elements and their comments', () => {
    const [table, , host] = clean;
    expect(table.chains.get('filter-prerouting-pre-dnat').hook).toEqual({
      type: 'filter',
      hook: 'prerouting',
      priority: -110,
      policy: 'accept',
    });
    expect(table.sets.get('no-endpoint-services').elements.get('10.96.0.99 . tcp . 80')).toBe('goto reject-chain');
    expect(table.sets.get('no-endpoint-services').elementComments.get('10.96.0.98 . udp . 53')).toBe('shop/gone:dns');
    expect(table.sets.get('affinity-I36GNR44-shop/web/tcp/http__10.244.2.80/8080')).toMatchObject({
      timeoutSeconds: 10800,
      elements: new Map([['10.244.1.7', '']]),
    });
    expect(host.chains.get('input').hook).toMatchObject({ priority: 10, policy: 'drop' });
  });

  it.each(['handles', 'numeric'])('%s equals the plain listing', (name) => {
    const state = stateOf({ dump: form(`nftables/${name}`) });
    expect(state.rules.nftables).toEqual(clean);
    expect(state.gaps.nftables).toBeUndefined();
  });

  it('JSON equals it too, but for the comments of tables and chains that nft 1.0.6 leaves out', () => {
    const text = form('nftables/list').replace(/^\t+comment "(rules for|helper for).*\n/gm, '');
    const pretty = JSON.stringify(JSON.parse(form('nftables/json')), null, 2);
    for (const dump of [form('nftables/json'), pretty]) {
      expect(stateOf({ dump }).rules.nftables).toEqual(stateOf({ text }).rules.nftables);
    }
  });

  it("does not repeat iptables-nft's tables, and asks for them when they were not saved", () => {
    const ruleset = sample('healthy/nodes/node-1/nft-list-ruleset.txt');
    const state = stateOf({ ruleset, dump: sample('healthy/nodes/node-1/iptables-nft-save.txt') });
    expect(state.rules.nftables).toEqual([]);
    expect(state.gaps['iptables-nft']).toBeUndefined();
    expect(state.gaps['ip6tables-nft'].reasonCode).toBe('nft-tables-present');
  });

  it('keeps a native table that has the name of an iptables one', () => {
    const ruleset = 'table ip filter {\n\tchain input {\n\t\ttype filter hook input priority 0; policy drop;\n\t}\n}\n';
    const state = stateOf({
      'nft-ruleset': ruleset,
      'iptables-nft-save': "# Table `filter' is incompatible, use 'nft' tool.\n",
    });
    expect(state.rules.nftables.map(({ name }) => name)).toEqual(['filter']);
    expect(state.gaps['iptables-nft']).toBeUndefined();
  });
});

describe('IPVS and ipset', () => {
  const serversOf = (name) => stateOf({ dump: form(`ipvs/${name}`) }).rules.virtualServers;
  const plain = (servers) =>
    servers
      .map(({ ip, port, protocol, scheduler, persistenceSeconds, realServers }) =>
        [
          protocol,
          ip,
          port,
          scheduler,
          Boolean(persistenceSeconds),
          realServers.map((real) => `${real.ip} ${real.port} ${real.weight} ${real.forwarding}`).sort(),
        ].join(),
      )
      .sort();

  it.each(['Ln', 'proc-ip_vs'])('%s equals ipvsadm -Sn', (name) => {
    expect(serversOf('Sn')).toHaveLength(13);
    expect(plain(serversOf(name))).toEqual(plain(serversOf('Sn')));
  });

  it('reads flags and persistence, which /proc does not give', () => {
    const detailsOf = (name) =>
      ['10.96.0.54', '10.96.0.80']
        .map((address) => serversOf(name).find(({ ip }) => ip === address))
        .map((server) => [server.schedulerFlags, server.persistenceSeconds]);
    expect(detailsOf('Sn')).toEqual([
      [['mh-fallback', 'mh-port'], undefined],
      [[], 10800],
    ]);
    expect(detailsOf('Ln')).toEqual(detailsOf('Sn'));
    expect(detailsOf('proc-ip_vs')).toEqual([
      [undefined, undefined],
      [undefined, 'unknown'],
    ]);
  });

  it('reads connections from ipvsadm and from /proc alike', () => {
    const connectionsOf = (name) =>
      stateOf({ dump: form(`ipvs/${name}`) }).ipvsConnections.map(({ client, virtual, real, state }) => ({
        client,
        virtual,
        real,
        state,
      }));
    expect(connectionsOf('Lnc')[0].virtual).toEqual({ ip: '10.96.0.53', port: 53 });
    expect(connectionsOf('proc-ip_vs_conn')).toEqual(connectionsOf('Lnc'));
  });

  it('ipset list equals ipset save', () => {
    const saved = stateOf({ dump: sample('healthy/nodes/node-3/ipset-save.txt') }).rules.ipsets;
    const listed = stateOf({ dump: form('ipvs/ipset-list') });
    expect(saved.get('KUBE-CLUSTER-IP').members).toContain('10.96.0.53,udp:53');
    expect(listed.rules.ipsets).toEqual(saved);
    expect(listed.gaps.ipset).toBeUndefined();
  });
});

describe('conntrack', () => {
  const flowsOf = (name) => {
    const state = stateOf({ dump: form(`host/${name}`) });
    expect(state.gaps.conntrack).toBeUndefined();
    return state.flows.map(({ text: _text, timeout: _timeout, ...flow }) => flow);
  };

  it('reads both directions, flags and the zone', () => {
    expect(flowsOf('conntrack-L')).toContainEqual({
      protocol: 'UDP',
      original: { source: { ip: '10.244.1.7', port: 40020 }, destination: { ip: '10.96.0.53', port: 53 } },
      reply: { source: { ip: '10.244.2.53', port: 5353 }, destination: { ip: '10.244.1.7', port: 40020 } },
      zone: 7,
      replied: true,
      assured: true,
    });
  });

  it.each(['conntrack-extended', 'conntrack-id', 'conntrack-save', 'conntrack-xml', 'proc-nf_conntrack'])(
    '%s equals conntrack -L',
    (name) => expect(flowsOf(name)).toEqual(flowsOf('conntrack-L')),
  );

  it.each(['conntrack-S', 'proc-stat'])('sums the statistics of %s, which are no flows', (name) => {
    const state = stateOf({ conntrack: form(`host/${name}`) });
    expect(state.conntrackStats.get('insert')).toBe(2);
    expect(state.gaps.conntrack.reasonCode).toBe('not-collected');
  });
});

describe('the host', () => {
  const addressesOf = (name) => stateOf({ dump: form(`host/${name}`) }).rules.addresses;

  it.each(['ip-address', 'ip-br-address', 'ip-j-address'])('%s equals ip -o address', (name) => {
    expect(addressesOf(name)).toContainEqual({ ip: '198.18.0.11', prefix: 24, device: 'eth0' });
    expect(addressesOf(name)).toEqual(addressesOf('ip-o-address'));
  });

  it('finds the same addresses in /proc', () => {
    const cidrs = (name) =>
      addressesOf(name)
        .map(({ ip, prefix }) => `${ip}/${prefix}`)
        .sort();
    expect(cidrs('proc-addresses')).toEqual(cidrs('ip-o-address'));
  });

  it('reads sysctls from sysctl and from grep', () => {
    const { sysctls } = stateOf({ dump: form('host/sysctl') });
    expect(sysctls.get('net.ipv4.ip_forward')).toBe('1');
    expect(stateOf({ dump: form('host/grep-sysctl') }).sysctls).toEqual(sysctls);
  });

  it.each(['ss-ltn', 'ss-tuan', 'proc-tcp'])('reads listening ports from %s', (name) => {
    expect([...stateOf({ dump: form(`host/${name}`) }).listeners].sort()).toEqual([10249, 10256, 10259, 10266]);
  });

  it('reads modules from lsmod and from /proc', () => {
    const { modules } = stateOf({ dump: form('host/lsmod') });
    expect(modules.size).toBe(7);
    expect(stateOf({ dump: form('host/proc-modules') }).modules).toEqual(modules);
  });

  it("takes kube-proxy's log out of a runtime's wrapping, and no other program's", () => {
    const line = 'E1225 08:00:01.000000       1 proxier.go:1564] "Failed to execute iptables-restore" err=<';
    const rule = '\t-A KUBE-SERVICES -j KUBE-X';
    const wrappings = [
      (text) => text,
      (text) => `2026-12-25T08:00:01.1Z stderr F ${text}`,
      (text) => JSON.stringify({ log: `${text}\n` }),
    ];
    for (const wrap of wrappings) {
      expect(stateOf({ dump: `${wrap(line)}\n${wrap(rule)}\n` }).proxyLog).toBe(`${line}\n${rule}\n`);
    }
    expect(stateOf({ dump: line.replace('proxier.go', 'kubelet.go') }).proxyLog).toBeUndefined();
  });
});

describe('all outputs of a node in one file', () => {
  const outputs = {
    'iptables-save': form('iptables/save'),
    'ipvsadm -Ln': form('ipvs/Ln'),
    'ipset list': form('ipvs/ipset-list'),
    'conntrack -L': form('host/conntrack-L'),
    'ipvsadm -Lnc': form('ipvs/Lnc'),
    'nft list ruleset': form('nftables/list'),
    'ip address': form('host/ip-address'),
    'sysctl -a': form('host/sysctl'),
    'curl 127.0.0.1:10249/configz': `${sample('healthy/nodes/node-1/configz.json')}\n`,
    'curl 127.0.0.1:10249/metrics': sample('healthy/nodes/node-1/metrics.txt'),
  };
  const clean = stateOf(Object.fromEntries(Object.values(outputs).entries()));
  const each = (wrap) =>
    Object.entries(outputs)
      .map(([command, text]) => wrap(command, text))
      .join('');
  const prompted = each((command, text) => `$ ${command}\n${text}`);

  it.each([
    ['with nothing between', each((_, text) => text)],
    ['after prompts', prompted],
    ["after root's prompts", each((command, text) => `# ${command}\n${text}`)],
    ['after long prompts', each((command, text) => `[root@node-1 ~]# sudo ${command}\n${text}[root@node-1 ~]#\n`)],
    ['after coloured prompts', each((command, text) => `\u001b[01;32mops@node-1\u001b[00m:~$ ${command}\n${text}`)],
    [
      'through kubectl',
      each((command, text) => `PS C:\\> kubectl exec -it x -- ${command}\nDefaulted container "a" out of: a\n${text}`),
    ],
    ['in Markdown', each((command, text) => `Here is \`${command}\`:\n\n\`\`\`console\n${text}\`\`\`\n\n`)],
    ['under headings', each((command, text) => `=== ${command} ===\n${text}\n`)],
    ['with CRLF and a BOM', `\ufeff${prompted.replaceAll('\n', '\r\n')}`],
    ['with CR alone', prompted.replaceAll('\n', '\r')],
    ['with blank lines and trailing spaces', prompted.replace(/^([^k].*)\n/gm, '$1  \n\n')],
    ['indented under a title', `From the node:\n\n${prompted.replace(/^/gm, '    ')}`],
    ['quoted in a mail', prompted.replace(/^/gm, '> ')],
    [
      'with a warning in the middle',
      prompted.replace('\n-A ', '\nWarning: Extension comment revision 0 not supported\n-A '),
    ],
  ])('%s', (_, text) => {
    expect({ ...stateOf({ paste: text }), notes: [] }).toEqual(clean);
  });

  it('has no gap for any of them', () => {
    expect(Object.keys(clean.gaps)).not.toEqual(expect.arrayContaining(['iptables-nft']));
    expect(['ipvs', 'ipset', 'conntrack', 'nftables', 'configz', 'metrics'].filter((kind) => clean.gaps[kind])).toEqual(
      [],
    );
  });

  it.each([
    ['tools', clean],
    [
      '/proc',
      stateOf({
        a: form('ipvs/proc-ip_vs'),
        b: form('host/proc-addresses'),
        c: form('host/proc-tcp'),
        d: form('host/lsmod'),
      }),
    ],
    ['cut dumps', stateOf({ a: form('iptables/save').slice(0, 6000), b: form('nftables/list').replace(/\}\n$/, '') })],
  ])('the state from %s reads back equal once printed', (_, state) => {
    const comparable = ({ flows, ipvsConnections, rules, ...rest }) => ({
      ...rest,
      rules: {
        ...rules,
        addresses: new Set(rules.addresses),
        virtualServers: rules.virtualServers.map((server) => ({
          ...server,
          realServers: server.realServers.map((real) => ({ ...real, activeConnections: 0, inactiveConnections: 0 })),
        })),
      },
      flows: [...flows, ...ipvsConnections].map((flow) => ({ ...flow, text: '' })),
    });
    expect(comparable(parseReading(reprint(state)))).toEqual(comparable(state));
  });
});
