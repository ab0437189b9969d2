import { formatSocket } from '../../base/net/socket.ts';
import { formatAddressSet } from '../../kernel/nftables/intervals.ts';
import type { NftChain, NftSet, NftTable } from '../../kernel/types.ts';
import { cidrsOfRange } from './addresses.ts';
import { type ChainNames, type MovedEndpoint, newOrder } from './chains.ts';
import type { Names } from './names.ts';

const PIECE =
  /\b([io]if(?:name)? (?:!= )?(?:"[^"]*"|\{[^}]*\}))|("[^"]*")|(\b(?:jump|goto) |@(?![a-z]{2},))([^\s,]+)|(?<=[sd]addr (?:!= )?)(\{ [\da-f.:/, -]+ \}|[\da-f.:]+-[\da-f.:]+)|[^\s,]+/g;

function redactText(text: string, names: Names, chains: ChainNames): string {
  const { addresses } = names;
  return text.replace(
    PIECE,
    (piece: string, device?: string, quoted?: string, lead?: string, name?: string, set?: string) => {
      if (device) return piece;
      if (quoted) return chains.comment(quoted);
      if (name) return lead + chains.rename(name);
      const members = set?.match(/[^\s{},]+/g)?.flatMap(cidrsOfRange);
      return (
        (members && formatAddressSet(members.map((member) => addresses.inText(member)))) ?? addresses.inText(piece)
      );
    },
  );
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
    const key = (text: string): string => (set.keyType === 'ifname' ? text : redact(text));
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
