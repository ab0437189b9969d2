import {
  type Action,
  ALL_BITS,
  dnatAction,
  type Field,
  type MarkField,
  type Match,
  NEVER,
  parseNumber,
  parseTcpFlags,
  type Rule,
  snatAction,
  TCP_FLAGS,
  tcpFlagsMatch,
  unknownMark,
  valueMatch,
} from '../rule.ts';
import type { IptablesOption } from './options.ts';
import { parseIptablesOptions } from './options.ts';

const FIELD_OPTIONS = new Map<string, Field>(
  Object.entries({
    saddr: ['-s', '--source', '--src-range'],
    daddr: ['-d', '--destination', '--dst-range'],
    sport: ['--sport', '--source-port', '--sports', '--source-ports'],
    dport: ['--dport', '--destination-port', '--dports', '--destination-ports'],
    protocol: ['--ctproto', '--vproto'],
    'original-saddr': ['--ctorigsrc'],
    'original-daddr': ['--ctorigdst', '--vaddr'],
    'original-sport': ['--ctorigsrcport'],
    'original-dport': ['--ctorigdstport', '--vport'],
    'saddr-type': ['--src-type'],
    'daddr-type': ['--dst-type'],
    'ct-state': ['--ctstate', '--state'],
    'ct-direction': ['--ctdir', '--vdir'],
    'packet-type': ['--pkt-type'],
  }).flatMap(([field, names]) => names.map((name): [string, Field] => [name, field as Field])),
);

/** Modules that match everything until an option narrows them. Any other one is unknown even without options. */
const KNOWN_MODULES = new Set(
  `tcp udp sctp comment multiport iprange conntrack state addrtype mark connmark set statistic recent nfacct physdev
   ipvs pkttype rpfilter socket icmp icmp6`.split(/\s+/),
);

/** Targets that change neither where the packet goes nor its verdict. */
const PASSIVE_TARGETS = new Set(
  `LOG NFLOG ULOG TRACE AUDIT TCPMSS CHECKSUM TOS DSCP ECN TTL HL CLASSIFY SET SECMARK CONNSECMARK TEE IDLETIMER LED
   RATEEST TCPOPTSTRIP FLOWOFFLOAD`.split(/\s+/),
);

function textOf(options: IptablesOption[]): string {
  return options.map(({ name, values, negated }) => [negated ? `! ${name}` : name, ...values].join(' ')).join(' ');
}

function optionValue(options: IptablesOption[], name: string): string | undefined {
  return options.find((option) => option.name === name)?.values[0];
}

function hasOption(options: IptablesOption[], name: string): boolean {
  return options.some((option) => option.name === name);
}

function valueAndMask(text = ''): [number, number] | undefined {
  const [value, mask] = text.split('/');
  const numbers = [parseNumber(value), mask === undefined ? ALL_BITS : parseNumber(mask)];
  return numbers.includes(undefined) ? undefined : (numbers as [number, number]);
}

function optionMatch(module: string, option: IptablesOption): Match | undefined {
  const { name, values, negated } = option;
  const [value = '', second = ''] = values;
  const field = FIELD_OPTIONS.get(name);
  if (field && values.length === 1) return valueMatch(field, value.split(','), negated);
  switch (name) {
    case '-p':
    case '--protocol':
      return value === 'all' || value === '0' ? { kind: 'always', negated } : valueMatch('protocol', [value], negated);
    case '-i':
    case '-o':
      return valueMatch(name === '-i' ? 'iif' : 'oif', [value.replace(/\+$/, '*')], negated);
    case '-f':
      return { kind: 'always', negated: !negated };
    case '--mark': {
      const [mark, mask] = valueAndMask(value)?.map(BigInt) ?? [];
      if (mark === undefined) return undefined;
      const ranges = [{ first: mark, last: mark }];
      return { kind: 'range', field: module === 'connmark' ? 'ct-mark' : 'mark', ranges, mask, negated };
    }
    case '--match-set':
      return { kind: 'ipset', set: value, directions: second.split(','), negated };
    case '--ipvs':
      return valueMatch('property', ['ipvs'], negated);
    case '--syn':
      return tcpFlagsMatch(TCP_FLAGS.fin | TCP_FLAGS.syn | TCP_FLAGS.rst | TCP_FLAGS.ack, TCP_FLAGS.syn, negated);
    case '--tcp-flags': {
      const [mask, flags] = [parseTcpFlags(value), parseTcpFlags(second)];
      return mask === undefined || flags === undefined ? undefined : tcpFlagsMatch(mask, flags, negated);
    }
    case '--ctstatus':
      return valueMatch('ct-state', value.replaceAll('_', '-').split(','), negated);
    case '--physdev-is-in':
      return valueMatch('property', ['bridged'], negated);
    default:
      return undefined;
  }
}

/** Modules whose options only make sense together. */
function wholeModule(module: string, options: IptablesOption[], rule: Rule): boolean {
  if (module === 'comment') rule.comment = optionValue(options, '--comment');
  else if (module === 'rpfilter') {
    const property = hasOption(options, '--loose') ? 'way-back' : 'strict-way-back';
    rule.matches.push(valueMatch('property', [property], hasOption(options, '--invert')));
  } else if (module === 'socket' && hasOption(options, '--transparent')) rule.matches.push(NEVER);
  else if (module === 'statistic') {
    const random = Number(optionValue(options, '--probability'));
    const probability = Number.isNaN(random) ? 1 / Number(optionValue(options, '--every')) : random;
    if (!(probability >= 0 && probability <= 1)) return false;
    const negated = options.some((option) => option.negated);
    rule.matches.push({ kind: 'chance', probability: negated ? 1 - probability : probability });
  } else if (module === 'recent') {
    const list = optionValue(options, '--name') ?? 'DEFAULT';
    const seconds = Number(optionValue(options, '--seconds') ?? Number.POSITIVE_INFINITY);
    if (options.some(({ name, negated }) => negated || name === '--rdest' || name === '--hitcount')) return false;
    if (hasOption(options, '--set')) rule.actions.push({ kind: 'remember', list });
    else rule.matches.push({ kind: 'remembered', list, seconds });
  } else return module === 'nfacct';
  return true;
}

function addModule(module: string, options: IptablesOption[], rule: Rule): void {
  if (wholeModule(module, options, rule)) return;
  if (!KNOWN_MODULES.has(module) || (module === 'socket' && options.length === 0)) {
    rule.matches.push({ kind: 'unknown', text: `-m ${module} ${textOf(options)}`.trim() });
    return;
  }
  if (module === 'ipvs' && !hasOption(options, '--ipvs')) rule.matches.push(valueMatch('property', ['ipvs']));
  for (const option of options) {
    rule.matches.push(optionMatch(module, option) ?? { kind: 'unknown', text: `-m ${module} ${textOf([option])}` });
  }
}

function markAction(field: MarkField, options: IptablesOption[]): Action | undefined {
  const [{ name = '', values = [] } = {}] = options;
  if (name === '--save-mark' || name === '--restore-mark') {
    const mask = (option: string): number =>
      parseNumber(optionValue(options, option) ?? optionValue(options, '--mask')) ?? ALL_BITS;
    return name === '--save-mark'
      ? { kind: 'mark', field: 'ct-mark', keep: ~mask('--ctmask'), flip: 0, from: 'mark', take: mask('--nfmask') }
      : { kind: 'mark', field: 'mark', keep: ~mask('--nfmask'), flip: 0, from: 'ct-mark', take: mask('--ctmask') };
  }
  const [value, mask = ALL_BITS] = valueAndMask(values[0]) ?? [];
  if (value === undefined) return undefined;
  const keep = new Map([
    ['--set-xmark', ~mask],
    ['--set-mark', ~(mask | value)],
    ['--or-mark', ~value],
    ['--xor-mark', ALL_BITS],
    ['--and-mark', value],
  ]).get(name);
  return keep === undefined ? undefined : { kind: 'mark', field, keep, flip: name === '--and-mark' ? 0 : value };
}

/** An older iptables prints a newer one's DNAT as `--to-destination :0 --persistent --to-destination 0.0.0.0`. */
function isMisprintedDnat(options: IptablesOption[]): boolean {
  const targets = options.filter(({ name }) => name === '--to-destination').map(({ values }) => values[0] ?? '');
  return (
    targets.length > 1 || targets.some((target) => /^(?:0\.0\.0\.0|\[?::\]?)(?::|$)|^(?:[\d.]*|\[.*\]):0$/.test(target))
  );
}

function targetAction(target: string, options: IptablesOption[]): Action | undefined {
  switch (target) {
    case 'ACCEPT':
    case 'DROP':
    case 'REJECT':
    case 'RETURN':
    case 'NOTRACK':
      return { kind: target.toLowerCase() as Lowercase<typeof target> };
    case 'CT':
      return { kind: hasOption(options, '--notrack') ? 'notrack' : 'continue' };
    case 'DNAT':
      return isMisprintedDnat(options)
        ? undefined
        : dnatAction(optionValue(options, '--to-destination') ?? optionValue(options, '--to') ?? '');
    case 'REDIRECT':
      return { kind: 'redirect', port: parseNumber(optionValue(options, '--to-ports')?.split('-')[0]) };
    case 'MASQUERADE':
      return { kind: 'snat' };
    case 'SNAT':
      return snatAction(optionValue(options, '--to-source'));
    case 'MARK':
    case 'CONNMARK':
      return (
        markAction(target === 'MARK' ? 'mark' : 'ct-mark', options) ??
        unknownMark(target === 'MARK' ? 'mark' : 'ct-mark')
      );
    case 'HMARK':
      return unknownMark('mark');
    default:
      if (PASSIVE_TARGETS.has(target)) return { kind: 'continue' };
      return options.length === 0 ? { kind: 'jump', chain: target } : undefined;
  }
}

/** Takes what follows `-A CHAIN `. It never fails: what it does not understand is an `unknown` match or action. */
export function parseIptablesRule(text: string): Rule {
  const rule: Rule = { matches: [], actions: [] };
  const groups: { head: IptablesOption; options: IptablesOption[] }[] = [];
  for (const option of parseIptablesOptions(text)) {
    const { name } = option;
    const group = groups.at(-1);
    if (name === '-m' || name === '-j' || name === '-g') groups.push({ head: option, options: [] });
    else if (group && name.startsWith('--')) group.options.push(option);
    else if (name !== '-c') rule.matches.push(optionMatch('', option) ?? { kind: 'unknown', text: textOf([option]) });
  }
  let target: Action | undefined;
  for (const { head, options } of groups) {
    const name = head.values[0] ?? '';
    if (head.values.length !== 1) rule.matches.push({ kind: 'unknown', text: textOf([head]) });
    if (head.name === '-m') addModule(name, options, rule);
    else if (head.name === '-g') target = { kind: 'goto', chain: name };
    else target = targetAction(name, options) ?? { kind: 'unknown', text: textOf([head, ...options]) };
  }
  if (target && target.kind !== 'continue') rule.actions.push(target);
  return rule;
}
