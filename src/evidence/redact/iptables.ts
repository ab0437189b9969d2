import { parseSocket } from '../../base/net/socket.ts';
import { groupBy } from '../../base/util.ts';
import type { IptablesChain, IptablesRules, IptablesTable } from '../../kernel/types.ts';
import { type ChainNames, newOrder } from './chains.ts';
import type { Names } from './names.ts';
import { wordsOf } from './phrases.ts';

const WORD = /"(?:[^"\\]|\\.)*"|\S+/gs;
const OPTION = /^(-[a-z46]|--[a-z][a-z\d-]*)$/;

/** Options whose values are addresses, ports, numbers or the tool's own keywords. Any other's value is replaced. */
const PLAIN_OPTIONS =
  wordsOf(`-s -d -p -m -c source destination protocol src-range dst-range sport dport sports dports ports source-port
  destination-port source-ports destination-ports to to-destination to-source to-ports on-ip on-port gateway mask nfmask ctmask mark set-mark
  set-xmark or-mark and-mark xor-mark tproxy-mark state ctstate ctstatus ctproto ctdir ctorigsrc ctorigdst ctreplsrc ctrepldst ctorigsrcport
  ctorigdstport ctreplsrcport ctrepldstport ctexpire vaddr vport vproto vdir vmethod src-type dst-type pkt-type tcp-flags tcp-option icmp-type
  icmpv6-type reject-with mode probability every packet seconds hitcount limit limit-burst log-level nflog-group nflog-size nflog-range
  queue-num queue-balance mss set-mss length ttl-eq ttl-gt ttl-lt ttl-set hl-eq hl-gt hl-lt hl-set rt-type dscp set-dscp tos set-tos dir pol proto
  zone algo mac-source connlimit-above connlimit-upto connlimit-mask hashlimit-upto hashlimit-above hashlimit-burst hashlimit-mode`);
const DEVICE_OPTIONS = wordsOf('-i -o in-interface out-interface physdev-in physdev-out');
/** Their value is free text, which may look like an option. */
const TEXT_OPTIONS = wordsOf('comment log-prefix nflog-prefix string hex-string');
/** Options that take no value, or a name. */
const OTHER_OPTIONS =
  wordsOf(`-j -g -f syn invert ipvs notrack transparent nowildcard restore-skmark save-mark restore-mark match-set add-set del-set
  return-nomatch exist name set rcheck update remove reap rsource rdest rttl nfacct-name random random-fully persistent physdev-is-in
  physdev-is-out physdev-is-bridged limit-iface-in limit-iface-out loose validmark accept-local queue-bypass clamp-mss-to-pmtu checksum-fill
  uid-owner gid-owner socket-exists hashlimit-name log-uid log-tcp-options log-ip-options log-tcp-sequence helper path listed-as`);
const KNOWN_OPTIONS = [PLAIN_OPTIONS, DEVICE_OPTIONS, TEXT_OPTIONS, OTHER_OPTIONS];
const TARGETS =
  wordsOf(`ACCEPT DROP REJECT RETURN QUEUE NFQUEUE DNAT SNAT MASQUERADE REDIRECT NETMAP TPROXY MARK CONNMARK CT NOTRACK LOG NFLOG ULOG
  TRACE AUDIT TCPMSS TCPOPTSTRIP CHECKSUM TOS DSCP ECN TTL HL CLASSIFY SET SECMARK CONNSECMARK TEE IDLETIMER LED HMARK RATEEST SYNPROXY`);

function redactRule(rule: string, names: Names, chains: ChainNames): string {
  let option = '';
  let values = 0;
  return rule.replace(WORD, (word) => {
    const isText = values === 0 && TEXT_OPTIONS.has(option);
    if (!isText && word === '!') return word;
    if (!isText && OPTION.test(word)) {
      [option, values] = [word.replace(/^--/, ''), 0];
      return KNOWN_OPTIONS.some((known) => known.has(option)) ? word : `--${names.name(option)}`;
    }
    values++;
    if (word[0] === '"') return chains.comment(word);
    if (PLAIN_OPTIONS.has(option)) return names.addresses.inText(word);
    if (DEVICE_OPTIONS.has(option)) return names.device(word);
    return option === '-j' && TARGETS.has(word) ? word : chains.rename(word);
  });
}

const targetOf = (rule: string): string => rule.slice(rule.lastIndexOf(' ') + 1);

/**
 * Each rule keeps its position and probability, and gets the endpoint that kube-proxy would put there after redaction.
 */
function reorder(originals: string[], rules: string[], chains: ChainNames): void {
  const jumps = originals.flatMap((rule, index) => (targetOf(rule).startsWith('KUBE-SEP-') ? index : []));
  for (const places of groupBy(jumps, (index) => originals[index]?.includes('--rcheck')).values()) {
    const targets = places.map((index) => targetOf(originals[index] as string));
    const order = newOrder(targets.map((target) => chains.endpointOf(target)));
    places.forEach((index, at) => {
      const [own, wanted] = [targets[at], targets[order[at] as number]] as [string, string];
      if (own === wanted) return;
      rules[index] = (rules[index] as string)
        .replaceAll(chains.rename(own), chains.rename(wanted))
        .replace(/ -> [^\s"]+/, ` -> ${chains.endpointOf(wanted)?.after}`);
    });
  }
}

function redactTable(table: IptablesTable, names: Names, chains: ChainNames): IptablesTable {
  const entries = [...table.chains].map(([name, chain]): [string, IptablesChain] => {
    const rules = chain.rules.map((rule) => redactRule(rule, names, chains));
    if (/^KUBE-(SVC|SVL|XLB)-/.test(name)) reorder(chain.rules, rules, chains);
    return [chains.rename(name), { ...chain, rules }];
  });
  return { ...table, chains: new Map(entries) };
}

/** Without comments, as in a large cluster, an endpoint's port is known by the chain that jumps to it. */
export function learnChains({ tables }: IptablesRules, chains: ChainNames): void {
  const nat = tables.get('nat')?.chains ?? new Map<string, IptablesChain>();
  const comments = new Map<string, string>();
  const jumps = [...nat].flatMap(([chain, { rules }]) =>
    rules.flatMap((rule) => (targetOf(rule).startsWith('KUBE-') ? { chain, rule, target: targetOf(rule) } : [])),
  );
  for (const { rule, target } of jumps) {
    const comment = /--comment "([^"]*\/[^"]*)"/.exec(rule)?.[1];
    if (comment && target !== 'KUBE-MARK-MASQ') comments.set(target, comment);
  }
  for (const { chain, target } of jumps) {
    const comment = comments.get(target) ?? comments.get(chain);
    if (!comment || chains.endpointOf(target)) continue;
    const address = target.startsWith('KUBE-SEP-') ? targetOf(nat.get(target)?.rules.at(-1) ?? '') : '';
    chains.learnFromComment(comment, parseSocket(address));
  }
}

export function redactIptables(rules: IptablesRules, names: Names, chains: ChainNames): IptablesRules {
  return {
    ...rules,
    tables: new Map([...rules.tables].map(([name, table]) => [name, redactTable(table, names, chains)])),
  };
}
