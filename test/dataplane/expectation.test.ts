// What is and is not a difference. The dumps are real ones, edited by hand as each test says.
import { describe, expect, it } from 'vitest';
import { expectationOf } from '../../src/dataplane/kube-proxy/expect/index.ts';
import { ServiceIndex } from '../../src/model/index/services.ts';
import { viewOf } from '../../src/model/view.ts';
import {
  blamed,
  changedLines,
  contextOf,
  edited,
  expectationFor,
  faults,
  filesOf,
  pathOf,
  withObjects,
  without,
} from './recordings.ts';

const MODES = ['iptables-1.34.3', 'nftables-1.34.3', 'ipvs-1.34.3'];
const IPTABLES = /\/iptables-nft-save/;
const [iptables, nftables, ipvs] = MODES.map(filesOf);

const isCart = ({ metadata }): boolean => metadata.name.startsWith('cart');
const residues = ({ differences }) => differences.map(({ residue }) => residue);
const addRule = (before: string, rule: string) => (text: string) => text.replace(before, `${rule}\n${before}`);

describe('a deleted Service', () => {
  it.each(['iptables-1.22.4', 'iptables-1.34.3', 'nftables-1.34.3'])('is named by what it left in %s', async (name) => {
    const expectation = await expectationFor(
      withObjects(filesOf(name), (items) => items.filter((item) => !isCart(item))),
    );
    expect(blamed(expectation)).toEqual(['shop/cart']);
    expect(faults(expectation).filter(({ owners, change }) => owners.length === 0 || change !== 'extra')).toEqual([]);
  });

  it('is known by its addresses in IPVS, which holds no names', async () => {
    const expectation = await expectationFor(withObjects(ipvs, (items) => items.filter((item) => !isCart(item))));
    const servers = faults(expectation).filter(({ tool }) => tool === 'ipvs');
    expect(servers.map(({ name }) => name).sort()).toEqual(['-t 10.96.1.1:80', '-t 192.0.2.1:80']);
  });
});

describe.each(MODES)('with only some Services listed, in %s', (name) => {
  const only = async (files) => {
    const context = await contextOf(files);
    const services = new ServiceIndex([...context.cluster.services].filter(([key]) => key === 'shop/zonal'));
    return expectationOf({ ...context, cluster: { ...context.cluster, services, only: { services: ['shop/zonal'] } } });
  };

  it("does not take the others' rules for leftovers", async () => {
    expect(changedLines(faults(await only(filesOf(name))))).toEqual([]);
  });

  it('still sees what is wrong with those', async () => {
    const moved = edited(filesOf(name), /objects/, (text) => text.replace(/10\.244\.([12])\.81/g, '10.244.$1.82'));
    expect(blamed(await only(moved))).toEqual(['shop/zonal']);
  });
});

describe.each(MODES)('lag in %s', (name) => {
  /** The node holds the listed state, and the API changes at the times 10 and 20. */
  async function expectationSince(from: number, change: (objects) => unknown[]) {
    const context = await contextOf(filesOf(name));
    const { objects } = context.cluster;
    const changes = change(objects).map((each, at) => ({ time: 10 + at * 10, ...(each as object) }));
    return expectationOf({
      ...context,
      cluster: viewOf({ listed: objects, changes, gaps: {} } as never, { from, to: 30 }),
    });
  }

  const roll = ({ EndpointSlice }) =>
    ['10.244.1.98', '10.244.2.99'].map((address) => {
      const slice = EndpointSlice.find(isCart);
      const endpoints = [{ addresses: [address], nodeName: 'node-2' }, ...slice.endpoints.slice(1)];
      return { kind: 'EndpointSlice', key: 'shop/cart-ipv4', object: { ...slice, endpoints } };
    });
  const remove = () => [{ kind: 'Service', key: 'shop/cart' }];
  const create = ({ Service }) => {
    const spec = { ...Service.find(isCart).spec, clusterIPs: ['10.96.9.9'], externalIPs: [] };
    return [{ kind: 'Service', key: 'shop/new', object: { metadata: { name: 'new', namespace: 'shop' }, spec } }];
  };

  it.each([roll, remove, create])('accepts a state that was current within the budget: %o', async (change) => {
    const { differences, plans } = await expectationSince(5, change);
    expect(differences).toEqual([]);
    expect(plans.find(({ port }) => port.service === 'shop/cart')?.clusterBackends?.[0].ip).toBe('10.244.1.11');
  });

  it('catches a node that stays behind while the rollout goes on', async () => {
    expect(blamed(await expectationSince(15, roll))).toEqual(['shop/cart']);
  });

  it('catches a creation or a deletion that it missed', async () => {
    expect(blamed(await expectationSince(15, create))).toEqual(['shop/new']);
    expect(changedLines(faults(await expectationSince(15, remove))).join()).toContain('10.96.1.1');
  });
});

describe('residue', () => {
  const servers = (lines: string) => edited(ipvs, /ipvsadm-save/, (text) => `${text}${lines}\n`);

  it('is a TCP server that drains, but not a UDP one or one with weight', async () => {
    const drain = (server: string, weight: number) =>
      expectationFor(servers(`-a ${server} -r 10.244.3.99:8080 -m -w ${weight}`));
    expect(residues(await drain('-t 10.96.1.1:80', 0))).toEqual(['draining']);
    expect(blamed(await drain('-t 10.96.1.1:80', 1))).toEqual(['shop/cart']);
    expect(blamed(await drain('-u 10.96.1.2:53', 0))).toEqual(['shop/dns']);
  });

  it("is kube-proxy's probe, and a foreign server within excludeCIDRs alone", async () => {
    const foreign = servers('-A -t 198.51.100.0:20000 -s rr\n-A -t 172.20.0.1:80 -s wrr\n-A -t 172.21.0.1:80 -s wrr');
    const excluding = edited(foreign, /configz/, (text) =>
      text.replace('"ExcludeCIDRs":null', '"ExcludeCIDRs":["172.20.0.0/16"]'),
    );
    expect(residues(await expectationFor(excluding))).toEqual(['probe', 'excluded', undefined]);
  });

  it('is a chain that nothing leads to', async () => {
    const chain = edited(iptables, IPTABLES, addRule(':KUBE-MARK-MASQ', ':KUBE-SEP-AAAAAAAAAAAAAAAA - [0:0]'));
    expect(residues(await expectationFor(chain))).toEqual(['unreferenced']);
    const emptied = edited(
      nftables,
      /nft-list/,
      addRule('\tchain services {', '\tchain service-AAAAAAAA-shop/old/tcp/ {\n\t}'),
    );
    expect(residues(await expectationFor(emptied))).toEqual(['unreferenced']);
  });

  it('is a repeated jump from a built-in chain', async () => {
    const twice = edited(iptables, IPTABLES, (text) => text.replace(/^-A PREROUTING .*\n/m, '$&$&'));
    expect(residues(await expectationFor(twice))).toEqual(['repeated-jump']);
  });

  it.each(MODES.slice(1))('is the choice between two Services that claim one frontend, in %s', async (name) => {
    const rival = (items) =>
      items.map((item) =>
        item.metadata.name === 'leaving' ? { ...item, spec: { ...item.spec, externalIPs: ['192.0.2.1'] } } : item,
      );
    const { differences } = await expectationFor(withObjects(filesOf(name), rival));
    const contested = differences.filter(({ destinations }) => destinations[0]?.ip === '192.0.2.1');
    expect(contested.map(({ residue }) => residue)).toEqual(['contested']);
  });
});

describe('what depends on the host', () => {
  it.each([
    ['no nfacct', /^-A KUBE-NODEPORTS -d 127.*\n|-m nfacct --nfacct-name +\S+ /gm, ''],
    ['no --random-fully', / --random-fully/, ''],
    ['no drop of invalid packets', /^.*--ctstate INVALID.*\n/m, ''],
    ["kubelet's chains", /^-A KUBE-FIREWALL /m, '-A KUBE-FIREWALL -m mark --mark 0x8000/0x8000 -j DROP\n$&'],
    ["others' rules", /^-A FORWARD /m, '-A FORWARD -i docker0 -j ACCEPT\n$&'],
    [
      'no comments on endpoints',
      /^(-A KUBE-SEP.*|-A KUBE-SV.* )-m comment --comment "[^"]*" (.*(?:SEP-|DNAT).*)/gm,
      '$1$2',
    ],
  ])('is no difference: %s', async (_, pattern, replacement) => {
    const files = edited(iptables, IPTABLES, (text) => text.replace(pattern, replacement));
    expect(changedLines((await expectationFor(files)).differences)).toEqual([]);
  });

  it('does not excuse a missing drop of invalid packets where conntrack is strict', async () => {
    const files = edited(iptables, IPTABLES, (text) => text.replace(/^.*--ctstate INVALID.*\n/m, ''));
    const strict = edited(files, /sysctl/, (text) => `${text}net.netfilter.nf_conntrack_tcp_be_liberal = 0\n`);
    expect(changedLines(faults(await expectationFor(strict)))).toEqual([
      expect.stringMatching(/^--A KUBE-FORWARD .*INVALID/),
    ]);
  });
});

describe("the node's plumbing", () => {
  it.each([
    ['a missing jump', iptables, IPTABLES, /^-A PREROUTING .*\n/m, ''],
    ['another mark', iptables, IPTABLES, /(MASQ -j MARK --set-xmark) \S+/, '$1 0x1/0x1'],
    ['node ports ahead of Services', iptables, IPTABLES, /^(-A KUBE-SERVICES .*SVC.*\n)(.*NOTE.*\n)/m, '$2$1'],
    ['a dormant table', nftables, /nft-list/, /^table ip kube-proxy \{\n/, '$&\tflags dormant\n'],
    ['another priority', nftables, /nft-list/, /priority srcnat;/, 'priority 5;'],
  ])('is blamed for %s', async (_, files, name, pattern, replacement) => {
    const expectation = await expectationFor(edited(files, name, (text) => text.replace(pattern, replacement)));
    expect(faults(expectation)).toMatchObject([{ owners: [], plumbing: true }]);
  });
});

describe('evidence with gaps', () => {
  it.each([
    [iptables, IPTABLES],
    [nftables, /nft-list/],
    [ipvs, /ipvsadm-save/],
    [ipvs, /ipset-save/],
  ])('never shows a rule as missing: %#', async (files, name) => {
    const cut = edited(files, name, (text) => text.slice(0, text.indexOf('10.96.1.2') + 4));
    for (const damaged of [cut, without(files, name)]) {
      const { differences, gap } = await expectationFor(damaged);
      expect(differences).toEqual([]);
      expect(gap).toBeDefined();
    }
  });

  it('still compares a table that is whole', async () => {
    const natOnly = edited(iptables, IPTABLES, (text) =>
      text.slice(text.indexOf('*nat')).replace(/^-A KUBE-SERVICES .*cart.*\n/m, ''),
    );
    const expectation = await expectationFor(natOnly);
    expect([blamed(expectation), expectation.gap?.reasonCode]).toEqual([['shop/cart'], 'filtered']);
  });

  it.each(['iptables-1.25.3', 'iptables-1.31.4', 'nftables-1.33.4', ...MODES])(
    'does without interface addresses in %s',
    async (name) => {
      const { differences, gap } = await expectationFor(without(filesOf(name), /ip-address/));
      expect(changedLines(differences)).toEqual([]);
      expect(gap !== undefined).toBe(name.startsWith('ipvs'));
    },
  );

  it.each(MODES)('does not guess a zone without the Node in %s', async (name) => {
    const { differences, gap } = await expectationFor(
      withObjects(filesOf(name), (items) => items.filter(({ kind }) => kind !== 'Node')),
    );
    expect(changedLines(differences)).toEqual([]);
    expect(gap?.reason).toContain('Node object');
  });
});

it.each(['nft', 'legacy'])('finds that kube-proxy uses %s when the other backend has leftovers', async (backend) => {
  const path = pathOf(iptables, IPTABLES);
  const current = iptables[path];
  const stale = current.replaceAll('10.244.1.11', '10.244.1.19');
  const asLegacy = (text: string) => text.replaceAll('-nft-save', '-legacy-save').replaceAll(' (nf_tables)', '');
  const [nft, legacy] = backend === 'nft' ? [current, stale] : [stale, current];
  const ipv4Only = withObjects(without(iptables, /ip6tables/), (items) =>
    items.map((item) =>
      item.metadata.name === 'web' ? { ...item, spec: { ...item.spec, clusterIPs: ['10.96.1.3'] } } : item,
    ),
  );
  const expectation = await expectationFor({
    ...ipv4Only,
    [path]: nft,
    [path.replace('-nft-', '-legacy-')]: asLegacy(legacy),
  });
  expect([expectation.backend, expectation.differences]).toEqual([backend, []]);
});
