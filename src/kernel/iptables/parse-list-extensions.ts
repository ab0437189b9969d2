// The free text after the addresses in `iptables -L -n`, respelled as `iptables-save` options.

type Respelling = [pattern: RegExp, respell: (found: string[]) => string];

const not = (mark: string | undefined): string => (mark ? '! ' : '');

function quote(text: string): string {
  return /^[\w-]+$/.test(text) ? text : `"${text.replace(/["'\\]/g, '\\$&')}"`;
}

function ports(text: string): string {
  return text.replace(/ ([sd])pts?:(!?)(\S+)/g, (_, side, mark, range) => ` ${not(mark)}--${side}port ${range}`);
}

const TCP_FLAGS = ['FIN', 'SYN', 'RST', 'PSH', 'ACK', 'URG'];
const tcpFlags = (hex = ''): string => TCP_FLAGS.filter((_, bit) => Number(hex) & (1 << bit)).join(',') || 'NONE';

function recent([, mark, verb = '', options = '', name, side, mask]: string[]): string {
  const command = verb === 'CHECK' ? 'rcheck' : verb.toLowerCase();
  const flags = options.replace('seconds:', '--seconds').replace('reap', '--reap').replace('hit_count:', '--hitcount');
  return `-m recent ${not(mark)}--${command}${flags} --name ${name} --mask ${mask} --r${side}`;
}

const flagsOf = (text = ''): string =>
  text.replace(/ (! ?)?([a-z][\w-]*) (\S+)/g, (_, mark, flag, value) => ` ${not(mark)}--${flag} ${value}`);

const MATCHES: Respelling[] = [
  [/^\/\* (.*?) \*\//, ([, text = '']) => `-m comment --comment ${quote(text)}`],
  [
    /^(tcp|udp|sctp)((?: [sd]pts?:\S+)*)(?: flags:(!?)(0x\w+)\/(0x\w+))?/,
    ([, name, text = '', mark, mask, set]) =>
      `-m ${name}${ports(text)}${mask ? ` ${not(mark)}--tcp-flags ${tcpFlags(mask)} ${tcpFlags(set)}` : ''}`,
  ],
  [/^multiport ([sd]?ports) +(! ?)?(\S+)/, ([, side, mark, list]) => `-m multiport ${not(mark)}--${side} ${list}`],
  [
    /^(?:! ?)?ct[a-z]+ \S+(?: +(?:! ?)?ct[a-z]+ \S+)*/,
    ([text]) => `-m conntrack${flagsOf(` ${text}`.replace(/ +/g, ' '))}`,
  ],
  [/^(! ?)?state (\S+)/, ([, mark, states]) => `-m state ${not(mark)}--state ${states}`],
  [/^(mark|connmark) match +(! ?)?(\S+)/, ([, name, mark, value]) => `-m ${name} ${not(mark)}--mark ${value}`],
  [
    /^ADDRTYPE match((?: (?:src|dst)-type !?\S+)+)(?: (limit-(?:in|out)))?/,
    ([, text = '', limit]) =>
      `-m addrtype${text.replace(/ (\S+) (!?)(\S+)/g, (_, flag, mark, type) => ` ${not(mark)}--${flag} ${type}`)}${limit ? ` --${limit.replace('-', '-iface-')}` : ''}`,
  ],
  [
    /^statistic mode random( !)? probability (\S+)/,
    ([, mark, share]) => `-m statistic --mode random ${not(mark)}--probability ${share}`,
  ],
  [/^(! ?)?recent: (SET|CHECK|UPDATE|REMOVE)(.*?) name: (\S+) side: (source|dest) mask: (\S+)/, recent],
  [/^(! ?)?match-set (\S+) (\S+)/, ([, mark, set, sides]) => `-m set ${not(mark)}--match-set ${set} ${sides}`],
  [/^nfacct-name +(\S+)/, ([, name]) => `-m nfacct --nfacct-name  ${name}`],
  [
    /^(?:! ?)?v(?:proto|addr|port) \S+(?: (?:! ?)?v(?:proto|addr|port) \S+)*/,
    ([text]) => `-m ipvs${flagsOf(` ${text}`)}`,
  ],
  [/^PHYSDEV match((?: (?:! )?--physdev-(?:is-\w+|\w+ \S+))+)/, ([, text]) => `-m physdev${text}`],
];

const hex = (value: number): string => `0x${(value >>> 0).toString(16)}`;

function markOptions([, verb, text = '']: string[]): string {
  const value = Number(text);
  if (verb === 'xset') return `--set-xmark ${text}`;
  if (verb === 'and') return `--set-xmark 0x0/${hex(~value)}`;
  return `--set-xmark ${hex(value)}/${hex(verb === 'or' ? value : verb === 'xor' ? 0 : -1)}`;
}

const randomness = (text = ''): string => text.replace(/\b(random-fully|random|persistent)/g, '--$1');

const TARGET_OPTIONS = new Map<string, Respelling>([
  ['DNAT', [/^to:(\S+)(.*)/, ([, to, rest]) => `--to-destination ${to}${randomness(rest)}`]],
  ['SNAT', [/^to:(\S+)(.*)/, ([, to, rest]) => `--to-source ${to}${randomness(rest)}`]],
  ['REDIRECT', [/^redir ports (\S+)(.*)/, ([, to, rest]) => `--to-ports ${to}${randomness(rest)}`]],
  ['MASQUERADE', [/^random.*/, ([text]) => randomness(text)]],
  ['REJECT', [/^reject-with (\S+)$/, ([, reply]) => `--reject-with ${reply}`]],
  ['MARK', [/^MARK (or|xor|and|set|xset) (\S+)$/, markOptions]],
  ['NOTRACK', [/^NOTRACK$/, () => '']],
  ['CT', [/^(NOTRACK|CT notrack)$/, () => '--notrack']],
  [
    'LOG',
    [/^LOG flags \d+ level \d+(?: prefix "(.*)")?$/, ([, prefix]) => (prefix ? `--log-prefix ${quote(prefix)}` : '')],
  ],
]);

export function respellExtensions(text: string, target: string): { matches: string[]; targetOptions: string[] } {
  const matches: string[] = [];
  const unknown: string[] = [];
  const targetOptions: string[] = [];
  const ofTarget = TARGET_OPTIONS.get(target);
  const candidates = ofTarget ? [ofTarget, ...MATCHES] : MATCHES;
  for (let rest = text.trim(); rest !== ''; ) {
    const known = candidates.find(([pattern]) => pattern.test(rest));
    const found = (known?.[0] ?? /^\S+/).exec(rest) as string[];
    if (!known) unknown.push(found[0] as string);
    else (known === ofTarget ? targetOptions : matches).push(known[1](found));
    rest = rest.slice((found[0] as string).length).trimStart();
  }
  // Kept as a match that cannot be evaluated, so that the rule is never mistaken for a simpler one.
  if (unknown.length > 0) matches.push(`-m unknown --listed-as ${quote(unknown.join(' '))}`);
  return { matches, targetOptions: targetOptions.filter(Boolean) };
}
