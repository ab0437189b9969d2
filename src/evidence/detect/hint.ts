// What a file's name, or the command at a prompt, says about the output. The content wins if it disagrees.

import type { Family } from '../../base/net/address.ts';
import type { IptablesBackend } from '../../kernel/types.ts';
import type { EvidenceKind } from '../../model/evidence.ts';

export type IptablesKind = Extract<EvidenceKind, `ip${'' | '6'}tables-${string}`>;

/** The kinds of evidence, with the four iptables kinds as one. */
export type DumpKind = Exclude<EvidenceKind, IptablesKind> | 'iptables';

export interface Hint {
  dumpKind?: DumpKind | undefined;
  family?: Family | undefined;
  backend?: IptablesBackend | undefined;
  /** The one iptables table that was asked for. */
  table?: string | undefined;
  /** It asks for every table: `iptables-save`, `nft list ruleset`. */
  everything?: boolean;
  /** The part of the command that left something out. */
  filter?: string | undefined;
}

/** Tested against lower-case words that are joined by single spaces, so `ipvsadm_-Lnc.txt` is `ipvsadm lnc txt`.
 * The first match wins. Rows without a kind are look-alikes, such as `ip_tables_names` and `iptables.service`. */
const KIND_WORDS: [RegExp, DumpKind | undefined][] = [
  [/\bip( \w| json)* (r|ro|route) get\b/, undefined],
  [/\bip( \w| json)* (r|ro|route)\b|^(sudo )?route\b|^routes\b/, 'routes'],
  [/\bip( \w| json)* rule\b|^routing rules\b/, 'routing-rules'],
  [/\bip( \w| json| br| details)* (l|link)\b|^links\b/, 'links'],
  [/\bip( \w| json)* (n|neigh|neighbou?r)\b|^neighbours\b/, 'neighbours'],
  [/\bfdb\b/, 'fdb'],
  [/\b(expect|names|matches|targets|service|conf|lock|helper|err|stderr|version|app|restore|link|route)\b/, undefined],
  [/\b(ip6?tables(save)?|ipv[46] tables)\b/, 'iptables'],
  [/\b(nft|nftables|ruleset)\b/, 'nftables'],
  [/\b(ipvs(adm)?|ip vs)\b.* (stats|rate|timeout|daemon|sync)\b/, undefined],
  [/\b(ipvs(adm)?|ip vs)\b.* (conn|connections?|[ln]*c[ln]*)\b/, 'ipvs-connections'],
  [/\b(ipvs(adm)?|ip vs)\b/, 'ipvs'],
  [/\bipsets?\b/, 'ipset'],
  [/\bsysctla?s?\b|\bproc sys\b/, 'sysctls'],
  [/\bconntrack (stats?|statistics)\b|\bstat nf conntrack\b/, 'conntrack-stats'],
  [/\bconntrack (count|max|buckets)\b/, undefined],
  [/\bconntrack6?\b/, 'conntrack'],
  [/\bconfigz\b/, 'configz'],
  [/\bhealth checks\b/, 'health-checks'],
  [/\bhealthz\b/, 'healthz'],
  [/\bproxy\b.*\bprevious\b|\bprevious\b.*\bproxy\b/, 'proxy-log-previous'],
  [/\bproxy\b.*\b(logs?|journal)\b|\b(logs?|journal(ctl)?)\b.*\bkube proxy\b/, 'proxy-log'],
  [/\bmetrics\b/, 'metrics'],
  [/\b(ip( [\w]| br)* (a|addr|address)|ipv[46] addr|addresses|fib trie|if inet6)\b/, 'addresses'],
  [/\b(lsmod|modules)\b/, 'modules'],
  [/\b(listeners|ss|netstat)\b/, 'listeners'],
  [/^hostname( txt)?$/, 'hostname'],
];

function hintOfWords(text: string): Hint {
  const words = text
    .toLowerCase()
    .replace(/[^a-z\d]+/g, ' ')
    .trim();
  const isStatistics = /conntrack[ _]+-S\b/.test(text);
  const dumpKind = isStatistics ? 'conntrack-stats' : KIND_WORDS.find(([pattern]) => pattern.test(words))?.[1];
  const family = /\b(ip6tables(save)?|ipv6|conntrack6)\b/.test(words) ? 'IPv6' : 'IPv4';
  if (dumpKind === 'nftables') return { dumpKind, everything: !/\b(table|chain|set|map)s?\b/.test(words) };
  if (dumpKind !== 'iptables') return { dumpKind };
  const table = /\b(nat|filter|mangle|raw|security)\b/.exec(words)?.[1];
  const backend = /\b(legacy|nft)\b/.exec(words)?.[1] as IptablesBackend | undefined;
  return { dumpKind, family, backend, table, everything: !table && /save\b|ipv[46] tables/.test(words) };
}

export function hintOfName(path: string): Hint {
  const parts = path.split(/[\\/]/);
  const name = parts.at(-1) ?? '';
  if (parts.at(-2) === 'stat' && name === 'nf_conntrack') return { dumpKind: 'conntrack-stats' };
  if (/(^|\/)(kube-system_)?kube-proxy[^/]*\/(kube-proxy\/)?(logs\.txt|\d+\.log)$/.test(path))
    return { dumpKind: 'proxy-log' };
  return hintOfWords(name);
}

/** Arguments with which a tool prints only a part of what it holds: `iptables -S INPUT`, `conntrack -L -d 10.96.0.10`. */
const NARROWING: Partial<Record<DumpKind, RegExp>> = {
  iptables: / (?:-[nvx]*[SL][nvx]*|--list(?:-rules)?)(?: -[nvx]+)* [A-Za-z]\S*/,
  nftables: / (?:-t|--terse)\b| list (?:chain|set|map)s?\b/,
  ipvs: / (?:-t|-u|--(?:tcp|udp|sctp)-service) \S+/,
  ipset: / (?:list|save|-L) (?!-o)[A-Za-z-]\S*| -(?:t|n|terse|name)\b/,
  conntrack:
    / -(?:[sdrqmnguwEG]|p (?!udp\b)\w+)\b| --(?:(?:orig-|reply-)?(?:src|dst|port)\S*|[sd]port|mark|state|status|zone)/,
  routes: / (?:dev|via|to|match|root|proto|scope|type) \S+| (?:show|list|s|l) [\da-f]*[.:]\S+/,
  'routing-rules': / (?:from|to|iif|fwmark|table|lookup|pref|priority) \S+/,
  links: / (?:dev|show|s|type|master) (?!>)\S+/,
  neighbours: / (?:dev|to|nud) \S+| (?:show|s) [\da-f]*[.:]\S+/,
  fdb: / (?:dev|brport|br|state) \S+/,
  addresses: / (?:dev|show|s) (?!>)\S+| -[46]\b/,
};

export function hintOfCommand(command: string): Hint {
  const [first = '', ...piped] = command.split('|');
  // What follows `--` is what kubectl exec or debug ran.
  const own = first.replace(/^.* -- /, '').replace(/ \d?>.*/, '');
  const hint = hintOfWords(own);
  const tool = own.search(/\b(ip6?tables|nft|ipvsadm|ipset|conntrack|ip)\b/);
  const narrowing = hint.dumpKind && NARROWING[hint.dumpKind]?.exec(own.slice(Math.max(tool, 0)))?.[0];
  const pipe = piped.find((stage) => !/^\s*(sudo )?(cat|tee|less|more)\b/.test(stage));
  const grep = /^(sudo )?([ef]?grep|head|tail) /.test(own) ? own : undefined;
  return { ...hint, filter: (narrowing || pipe || grep)?.trim() };
}

export function hintOfKind(kind: EvidenceKind): Hint {
  const [, six, backend] = /^ip(6?)tables-(\w+)$/.exec(kind) ?? [];
  if (!backend) return { dumpKind: kind as DumpKind, everything: true };
  return { dumpKind: 'iptables', family: six ? 'IPv6' : 'IPv4', backend: backend as IptablesBackend, everything: true };
}
