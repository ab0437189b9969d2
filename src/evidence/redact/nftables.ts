import { formatSocket } from '../../base/net/socket.ts';
import { formatAddressSet } from '../../kernel/nftables/intervals.ts';
import type { NftChain, NftSet, NftTable } from '../../kernel/types.ts';
import { ADDRESS, cidrsOfRange } from './addresses.ts';
import { type ChainNames, type MovedEndpoint, newOrder } from './chains.ts';
import type { Names } from './names.ts';
import { wordsOf } from './phrases.ts';

/** The words of nft's own language. Any other bare word is somebody's name for something. */
const KEYWORDS =
  wordsOf(`accept add addr address admin advert advertisement ah all and anycast arp assured auto big blackhole bridge broadcast burst
  bypass bytes cgroup cgroupv2 check checksum class code comment confirmed continue count counter cpu cs0 cs1 cs2 cs3 cs4 cs5 cs6 cs7 ct cwr daddr day dccp
  debug delete destination device dhcpv6 direction dnat dport drop dscp dst dup dying ecn echo ef error esp established ether event exceeded exists
  expected expiration expires exthdr fib fin flags flow flush frag from fully fwd goto gre group header helper hook hoplimit host hour http https domain ssh
  icmp icmpv6 icmpx id igmp iif iifgroup iifname iiftype ibrname obrname in inc ind info inet interval invalid ip ip6 ipsec ipv4 ipv6 jhash jump kbytes l3proto l4proto label
  length level limit listener local log loopback map mark masquerade maxseg mbytes meta meter minute missing mld mld2 mod mtu multicast name nd neighbor net
  netmap new nexthdr nexthop nfproto nftrace no not notrack num numgen off offload offset oif oifgroup oifname oiftype option options or original other over
  packet packets parameter persistent pkttype port prefix priority problem prohibit prohibited proto protocol psh quench query queue quota random rate redirect reduction
  reject related reply report request reset return route router rst rt saddr sctp second secmark seen sequence set size skgid skuid snaplen snat socket
  solicit solicitation source sport src state status symhash syn ack synproxy tcp th threshold time timeout to too tproxy transparent ttl type udp
  udplite unicast unreachable unspec untracked update urg value verdict vlan vmap warn week wildcard with xor xt match target zone done nh ll ih recent nfacct ipvs`);

const PIECE = new RegExp(
  [
    '(?<quoted>"[^"]*")',
    // jump CHAIN, and @SET but not the raw payload @th,16,16
    String.raw`(?<lead>\b(?:jump|goto) |@(?![a-z]{2},))(?<name>[^\s,]+)`,
    // saddr { 10.0.0.0/8, 10.1.0.0-10.2.0.255 }
    String.raw`(?<=[sd]addr (?:!= )?)(?<set>\{ [\da-f.:/, -]+ \}|[\da-f.:]+-[\da-f.:]+)`,
    String.raw`[^\s,]+`,
  ].join('|'),
  'g',
);
const ADDRESS_OR_WORD = new RegExp(`(${ADDRESS})|[\\p{L}\\p{N}]+`, 'gu');
/** 443, 0x4000, 2h30m */
const NUMBER = /^(0x[\da-f]+|(\d+(ms|[dhms])?){1,5})$/;
/** What stands before a quoted string that is not an interface. */
const BEFORE_TEXT = /\b(comment|prefix|name|helper|label|sk[ug]id|level \d+|set|match|target) $/;

/** Quoted strings are interfaces in a rule that matches on one, and in a set of them. */
function redactText(
  text: string,
  names: Names,
  chains: ChainNames,
  hasDevices = /\b[io]if(name)?\b/.test(text),
): string {
  const { addresses } = names;
  const word = (found: string, address: string | undefined): string => {
    if (address) return addresses.token(address) ?? found;
    return KEYWORDS.has(found) || NUMBER.test(found) ? found : names.name(found);
  };
  return text.replace(PIECE, (piece: string, ...rest) => {
    const { quoted, lead, name, set } = rest.at(-1);
    const at: number = rest.at(-3);
    if (quoted) {
      const isDevice = hasDevices && !BEFORE_TEXT.test(text.slice(Math.max(0, at - 12), at));
      return isDevice ? `"${names.device(quoted.slice(1, -1))}"` : chains.comment(quoted);
    }
    if (name) return lead + chains.rename(name);
    const members: string[] | undefined = set?.match(/[^\s{},]+/g)?.flatMap(cidrsOfRange);
    return (
      (members && formatAddressSet(members.map((member) => addresses.inText(member)))) ??
      piece.replace(ADDRESS_OR_WORD, word)
    );
  });
}

const lastWord = (text: string): string => text.slice(text.lastIndexOf(' ') + 1);

function endpointOfChoice(choice: string, names: Names, chains: ChainNames): MovedEndpoint | undefined {
  const [, ip, port] = /^([\d.]+\.\d+|[\da-f]*:[\da-f:]+) \. (\d+)$/.exec(choice) ?? [];
  if (!ip) return chains.endpointOf(lastWord(choice));
  const socket = (address: string): string => formatSocket({ ip: address, port: Number(port) });
  return { before: socket(ip), after: socket(names.addresses.ip(ip)) };
}

/** Puts the endpoints where kube-proxy would put them under their new addresses. */
function reordered(rules: string[], names: Names, chains: ChainNames): string[] {
  const inOrder = (choices: string[]): string[] =>
    newOrder(choices.map((choice) => endpointOfChoice(choice, names, chains))).map((index) => choices[index] as string);
  const isAffinity = (rule: string): boolean => /^ip6? saddr @affinity-\S+ goto /.test(rule);
  const affinity = inOrder(rules.filter(isAffinity));
  return rules.map((rule) => {
    if (isAffinity(rule)) return affinity.shift() as string;
    return rule.replace(/(?<=numgen random mod \d+ v?map \{ )[^}]+(?= \})/, (body) => {
      const entries = body.split(', ').map((entry) => entry.split(' : '));
      const choices = inOrder(entries.map(([, choice = '']) => choice));
      return entries.map(([key], index) => `${key} : ${choices[index]}`).join(', ');
    });
  });
}

export function redactNftTable(table: NftTable, names: Names, chains: ChainNames): NftTable {
  const redact = (text: string): string => redactText(text, names, chains);
  const comment = (text: string | undefined): string | undefined => text && chains.comment(text);
  const redactChain = ([name, chain]: [string, NftChain]): [string, NftChain] => [
    chains.rename(name),
    { ...chain, comment: comment(chain.comment), rules: reordered(chain.rules, names, chains).map(redact) },
  ];
  const redactSet = ([name, set]: [string, NftSet]): [string, NftSet] => {
    const key = (text: string): string => redactText(text, names, chains, /ifname|iface_index/.test(set.keyType));
    const elements = [...set.elements].flatMap(([text, value]) =>
      (/^ipv[46]_addr$/.test(set.keyType) ? cidrsOfRange(text) : [text]).map(
        (each) => [key(each), redact(value)] as const,
      ),
    );
    const comments = [...(set.elementComments ?? [])].map(([text, note]) => [key(text), chains.comment(note)] as const);
    return [
      chains.rename(name),
      { ...set, comment: comment(set.comment), elements: new Map(elements), elementComments: new Map(comments) },
    ];
  };
  return {
    ...table,
    name: names.name(table.name),
    comment: comment(table.comment),
    chains: new Map([...table.chains].map(redactChain)),
    sets: new Map([...table.sets].map(redactSet)),
  };
}
