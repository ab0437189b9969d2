// One line of a diff: the command that a person reads, and the parsed form that the checks use.
import { withoutHostPrefix } from '../../../base/net/address.ts';
import { formatSocket, type Protocol, parsePort, parseProtocol } from '../../../base/net/socket.ts';
import { parseIptablesOptions } from '../../../kernel/iptables/options.ts';

export interface ParsedLine {
  /** A `declaration` makes a table, a set, a virtual server or a hooked chain. A `chain` has nothing but its name. */
  kind: 'declaration' | 'chain' | 'rule' | 'element' | 'member' | 'real-server' | 'address';
  comment?: string;
  /** The fields of an nftables element's key, or of an ipset's member. */
  key?: string[];
  /** What an iptables rule matches, or the address that a device gets. A range keeps its prefix length. */
  destination?: string;
  protocol?: Protocol;
  port?: number;
  /** It matches some destinations and not others. Matches on loopback and on sets do not count. */
  namesDestination?: boolean;
  matchesLocal?: boolean;
  matchesIpvs?: boolean;
  matchesIpset?: boolean;
  hasNegation?: boolean;
  /** The chains and sets that it leads to or consults. */
  references: string[];
  /** Where it sends packets, each as `10.244.1.5:80`. */
  backends: string[];
  weight?: number;
  /** It translates, rejects or drops, or picks the chain that does. */
  decides?: boolean;
}

export type LineParser = (text: string) => ParsedLine;

export function bareLine(kind: ParsedLine['kind']): ParsedLine {
  return { kind, references: [], backends: [] };
}

export const parseIptablesLine: LineParser = (rule) => {
  const line = bareLine('rule');
  for (const { name, values, negated } of parseIptablesOptions(rule)) {
    const [value = ''] = values;
    if (negated) line.hasNegation = true;
    if (name === '-d' || name === '--vaddr') {
      if (!negated) line.destination ??= withoutHostPrefix(value);
      if (!value.startsWith('127.') && !value.startsWith('::1/')) line.namesDestination = true;
    } else if (name === '--dport' || name === '--dports' || name === '--vport') {
      if (!negated) line.port ??= parsePort(value);
      line.namesDestination = true;
    } else if (name === '-j' || name === '-g' || name === '--match-set') {
      line.references.push(value);
      line.matchesIpset ||= name === '--match-set';
      line.decides ||= value === 'DNAT' || value === 'REJECT' || value === 'DROP';
    } else if (name === '-p' || name === '--vproto') line.protocol ??= parseProtocol(value);
    else if (name === '-m') line.matchesIpvs ||= value === 'ipvs';
    else if (name === '--comment') line.comment ??= value;
    else if (name === '--dst-type') line.matchesLocal = !negated && value === 'LOCAL';
    else if (name === '--to-destination') line.backends.push(value);
  }
  return line;
};

/** `goto service-X`, `jump "mark-for-masquerade"` or `@cluster-ips`. */
const NFT_REFERENCE = /(?:\b(?:goto|jump) "?|@)([^\s,"]+)/g;
/** `ip daddr 10.96.0.1`, `tcp dport 80` or `tcp dport { 80, 443 }`. */
const NFT_DESTINATION = /daddr (?!@|127\.|::1\/|\.)|dport [\d{]/;
/** `10.244.1.5:80`, `[fd00::5]:80`, or in a map `10.244.1.5 . 80`. */
const NFT_BACKEND = /(?:\[([\da-f:]+)\]:|(\d+(?:\.\d+){3}):|([\da-f]*[.:][\da-f.:]+) \. )(\d+)/g;
/** `10.96.0.1 . tcp . 443 comment "default/kubernetes:https" : goto reject-chain`. */
const NFT_ELEMENT = /^(.*?)(?: comment "([^"]*)")?(?: : (.*))?$/;

const nftReferences = (text: string): string[] =>
  Array.from(text.matchAll(NFT_REFERENCE), ([, name]) => name as string);

export const parseNftRuleLine: LineParser = (rule) => {
  const translation = /\bdnat (?:ip6? )?(?:addr \. port )?to (.*)/.exec(rule)?.[1];
  const backends = Array.from(translation?.matchAll(NFT_BACKEND) ?? [], ([, v6, v4, mapped, port]) =>
    formatSocket({ ip: v6 ?? v4 ?? mapped ?? '', port: Number(port) }),
  );
  return {
    kind: 'rule',
    references: nftReferences(rule),
    backends,
    namesDestination: NFT_DESTINATION.test(rule),
    decides: translation !== undefined,
  };
};

export const parseNftElementLine: LineParser = (element) => {
  const [, key = '', comment, value = ''] = NFT_ELEMENT.exec(element) ?? [];
  return {
    kind: 'element',
    key: key.split(' . '),
    comment,
    references: nftReferences(value),
    backends: [],
    decides: true,
  };
};

/** `-r 10.244.1.5:80 -m -w 1`. */
export const parseRealServerLine: LineParser = (real) => {
  const [, address = '', , , weight] = real.split(' ');
  return { kind: 'real-server', references: [], backends: [address], weight: Number(weight), decides: true };
};

/** `10.96.0.1,tcp:443`. */
export const parseMemberLine: LineParser = (member) => ({ ...bareLine('member'), key: member.split(',') });

/** A diff line as it appears in a report. */
export interface PrintedLine {
  /** `-` is expected and absent, `+` is present and not expected, a space is context. */
  sign: '-' | '+' | ' ';
  /** A whole command of the tool: `-A KUBE-SERVICES -d ...`. */
  text: string;
}

/** Thousands of lines may differ while few are looked at, so each is parsed on first use. */
export class DiffLine implements PrintedLine {
  readonly sign: PrintedLine['sign'];
  readonly text: string;
  readonly #rule: string;
  readonly #parse: LineParser;
  #parsed?: ParsedLine;

  constructor(sign: PrintedLine['sign'], text: string, rule: string, parse: LineParser) {
    this.sign = sign;
    this.text = text;
    this.#rule = rule;
    this.#parse = parse;
  }

  /** The rule or member alone, without the command around it. Empty for a declaration. */
  get rule(): string {
    return this.#rule;
  }

  get parsed(): ParsedLine {
    this.#parsed ??= this.#parse(this.#rule);
    return this.#parsed;
  }
}
