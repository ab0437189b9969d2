import { describe, expect, it } from 'vitest';
import { checkRules } from './evidence.ts';
import { sample } from './samples.ts';

const IPT = 'iptables-nft-save';
const NFT = 'nft-list-ruleset';
const line = (pattern) => [new RegExp(`^.*${pattern}.*\\n`, 'm'), ''];
const ahead = (pattern, added) => [new RegExp(`^.*${pattern}`, 'm'), `${added}\n$&`];
const EVERY = 'default/kubernetes,shop/cart,shop/dns,shop/web';

describe('the samples', () => {
  it.each([1, 2, 3])('healthy node-%i has no finding', async (n) => {
    expect(await checkRules(sample(n))).toMatchObject({ all: [], coverage: 'checked' });
  });

  it.each([1, 2, 3])('frozen node-%i has wrong rules for two Services', async (n) => {
    const { all, findings } = await checkRules(sample(n, {}, 'frozen'));
    expect(all).toEqual(['error rules-wrong-backend shop/cart,shop/dns']);
    expect(findings[0].evidence.join('\n')).toContain('goes to 10.244.2.53:5353, which is no longer an endpoint');
  });

  it('a TARGET narrows the finding', async () => {
    const { all } = await checkRules(sample(1, {}, 'frozen'), { targets: ['shop/dns'] });
    expect(all).toEqual(['error rules-wrong-backend shop/dns']);
  });
});

describe("an edit of kube-proxy's rules is judged by its effect", () => {
  it.each([
    ['a lost dispatch rule', 1, IPT, line('-A KUBE-SERVICES -d 10.96.0.81'), 'error rules-missing shop/cart'],
    ['a lost node port', 1, IPT, line('-A KUBE-NODEPORTS -p udp'), 'error rules-missing shop/dns'],
    ['a lost backend', 1, IPT, line('dns:dns -> 10.244.1.53'), 'error rules-missing-backend shop/dns'],
    ['a wrong port', 1, IPT, ['n 10.244.1.81:8080', 'n 10.244.1.81:8081'], 'error rules-wrong-backend shop/cart'],
    ['a wrong probability', 1, IPT, ['0.50000000000', '0.90000000000'], 'warning rules-shares shop/dns'],
    ['a lost hairpin mark', 1, IPT, line('-s 10.244.1.81/32'), 'error rules-masquerade shop/cart'],
    ["a lost hairpin mark of another node's pod", 1, IPT, line('-s 10.244.2.80/32'), 'info rules-differ shop/web'],
    ['a lost affinity rule', 1, IPT, line('3.80:8080" -m recent --rcheck'), 'error rules-affinity shop/web'],
    ['a shorter affinity', 1, IPT, ['--seconds 10800', '--seconds 60'], 'warning rules-affinity shop/web'],
    ['a wider source range', 1, IPT, ['203.0.113.0/25', '203.0.113.0/24'], 'error rules-not-refused shop/dns'],
    ['a narrower source range', 1, IPT, ['203.0.113.0/25', '203.0.113.64/26'], 'error rules-refused shop/dns'],
    ['a lost counter', 1, IPT, line('-d 127.0.0.0/8 -p udp'), 'info rules-differ shop/dns'],
    ['a lost jump', 1, IPT, line('-A PREROUTING .*KUBE-SERVICES'), `error rules-flushed ${EVERY}`],
    ['a flushed table', 1, IPT, [/(\*nat\n(?::[A-Z]+ .*\n)+)[^*]*?COMMIT/, '$1COMMIT'], `error rules-flushed ${EVERY}`],
    ['a lost masquerade', 1, IPT, line('-j MASQUERADE'), `error rules-shared-chain ${EVERY}`],
    [
      'an early return',
      1,
      IPT,
      ahead('-A KUBE-SERVICES -d 10.96.0.53/32 -p udp', '-A KUBE-SERVICES -j RETURN'),
      'error rules-shared-chain shop/dns,shop/web',
    ],
    [
      'a reject of one port',
      1,
      IPT,
      ahead('-A KUBE-FORWARD', '-A KUBE-SERVICES -p udp -m udp --dport 5353 -j REJECT'),
      'error rules-shared-chain shop/dns',
    ],
    [
      'a reject of one backend',
      1,
      IPT,
      ahead('-A KUBE-FORWARD', '-A KUBE-SERVICES -d 10.244.1.81/32 -p tcp -m tcp --dport 8080 -j REJECT'),
      'error rules-refused shop/cart',
    ],
    ['a lost element', 2, NFT, line('10.96.0.81 . tcp . 80 : goto'), 'error rules-missing shop/cart'],
    [
      'a crossed element',
      2,
      NFT,
      [': goto service-IJTWSMUZ-shop/cart/tcp/', ': goto service-KHN6ECMT-shop/web/tcp/http'],
      'error rules-wrong-backend shop/cart',
    ],
    ['a lost firewall', 2, NFT, line('ip saddr != 203.0.113.0/25'), 'error rules-not-refused shop/dns'],
    ['a lost affinity update', 2, NFT, line('update @affinity-I36'), 'error rules-affinity shop/web'],
    ['a wrong modulus', 2, NFT, ['mod 2 vmap', 'mod 3 vmap'], 'error rules-refused shop/dns'],
    ['a deleted table', 2, NFT, [/^table ip kube-proxy[\s\S]*?^\}/m, ''], `error rules-flushed ${EVERY}`],
    ['a dormant table', 2, NFT, ['table ip kube-proxy {', '$&\n\tflags dormant'], `error rules-flushed ${EVERY}`],
    [
      'weight 0',
      3,
      'ipvsadm-save',
      ['1.81:8080 -m -w 1', '1.81:8080 -m -w 0'],
      'error rules-ipvs-zero-weight shop/cart',
    ],
    ['another scheduler', 3, 'ipvsadm-save', ['0.81:80 -s rr', '0.81:80 -s lc'], 'info rules-ipvs-scheduler shop/cart'],
    [
      'lost persistence',
      3,
      'ipvsadm-save',
      ['0.80:80 -s rr -p 10800', '0.80:80 -s rr'],
      'error rules-affinity shop/web',
    ],
    ['direct routing', 3, 'ipvsadm-save', ['1.81:8080 -m', '1.81:8080 -g'], 'error rules-refused shop/cart'],
    ['a lost address', 3, 'ip-address', line('10.96.0.81'), 'error rules-missing shop/cart'],
    ['a lost set member', 3, 'ipset-save', line('KUBE-CLUSTER-IP 10.96.0.81'), 'error rules-missing shop/cart'],
    ['a lost hairpin member', 3, 'ipset-save', line('KUBE-LOOP-BACK 10'), 'error rules-masquerade shop/web'],
  ])('%s', async (_, n, file, edit, finding) => {
    expect(await checkRules(sample(n, { [file]: edit }))).toMatchObject({ all: [finding], coverage: 'checked' });
  });

  it('a draining server is no finding', async () => {
    const edit = ahead('-A -u 192.0.2.53', '-a -t 10.96.0.81:80 -r 10.244.9.9:8080 -m -w 0');
    expect((await checkRules(sample(3, { 'ipvsadm-save': edit }))).all).toEqual([]);
  });

  it('a match that is not understood leaves the rules not checked', async () => {
    const edit = [
      '"shop/cart cluster IP" -m tcp --dport 80 -j KUBE-SVC',
      '"shop/cart cluster IP" -m tcp --dport 80 -m cpu --cpu 1 -j KUBE-SVC',
    ];
    expect(await checkRules(sample(1, { [IPT]: edit }))).toMatchObject({ alarms: [], coverage: 'unknown-rule' });
  });

  it('a cut dump proves nothing absent', async () => {
    const cut = (text) => text.slice(0, text.indexOf('-A KUBE-SERVICES -d 10.96.0.81'));
    expect(await checkRules(sample(1, { [IPT]: cut }))).toMatchObject({ alarms: [], coverage: 'truncated' });
  });
});

describe('rules of a deleted Service', () => {
  const withoutCart = (text) => {
    const list = JSON.parse(text);
    return JSON.stringify({ ...list, items: list.items.filter(({ metadata }) => !metadata.name.startsWith('cart')) });
  };

  it.each([
    [1, 'error rules-left-over shop/cart'],
    [2, 'error rules-left-over shop/cart'],
    [3, 'error rules-left-over'],
  ])('are found on node-%i', async (n, finding) => {
    expect((await checkRules(sample(n, { objects: withoutCart }))).all).toEqual([finding]);
  });

  it('are found by their address, and not under another TARGET', async () => {
    const check = (target) => checkRules(sample(1, { objects: withoutCart }), { targets: [target] });
    expect((await check('10.96.0.81:80')).all).toEqual(['error rules-left-over shop/cart']);
    expect((await check('shop/web')).all).toEqual([]);
  });
});

describe('virtual servers that no Service has', () => {
  const withServer = (address) =>
    sample(3, {
      'ipvsadm-save': (old) => `${old}-A -t ${address} -s rr\n-a -t ${address} -r 198.18.0.1:6443 -m -w 1\n`,
    });

  it.each([
    ['198.18.0.100:6443', 'info rules-differ'],
    ['198.18.0.13:8443', 'info rules-differ'],
    ['198.18.0.13:30099', 'error rules-left-over'],
    ['10.96.0.99:80', 'error rules-left-over'],
    ['192.0.2.53:80', 'error rules-left-over shop/dns'],
  ])('%s gives %s', async (address, verdict) => {
    expect((await checkRules(withServer(address))).all).toEqual([verdict]);
  });

  it('are noted when IPVS mode left them under another mode', async () => {
    const source = sample(2, {
      'ipvsadm-save': '-A -t 10.96.0.81:80 -s rr\n-a -t 10.96.0.81:80 -r 10.244.1.99:8080 -m -w 1\n',
      'ip-address': (old) => `${old}3: kube-ipvs0    inet 10.96.0.81/32 scope global kube-ipvs0\n`,
    });
    expect((await checkRules(source)).all).toEqual(['info rules-two-sets']);
  });
});
