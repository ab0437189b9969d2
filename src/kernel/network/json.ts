// Turns what `ip -j` and `bridge -j` print into the lines that they print without -j, so that one parser reads both.
import { joinWords, option } from './print.ts';

type IpJsonObject = Record<string, unknown>;

const fieldsOf = (value: unknown): IpJsonObject =>
  typeof value === 'object' && value !== null ? (value as IpJsonObject) : {};
const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
const word = (value: unknown): string | undefined =>
  typeof value === 'string' || typeof value === 'number' ? String(value).replace(/\s/g, '_') : undefined;

/** `name value` for each field, under the name that the text has for it. */
function options(fields: IpJsonObject, names: Record<string, string>): string {
  return joinWords(...Object.entries(names).map(([field, name]) => option(name, word(fields[field]))));
}

function hopWords(hop: IpJsonObject): string {
  const via = option('via inet6', word(fieldsOf(hop.via).host));
  return joinWords(via, options(hop, { gateway: 'via', dev: 'dev' }), ...listOf(hop.flags).map(word));
}

function routeLines(route: IpJsonObject): string[] {
  const own = options(route, {
    table: 'table',
    from: 'from',
    tos: 'tos',
    prefsrc: 'src',
    metric: 'metric',
    pref: 'pref',
  });
  const mtu = listOf(route.metrics).map((metrics) => options(fieldsOf(metrics), { mtu: 'mtu' }));
  const hops = listOf(route.nexthops).map((hop) => `nexthop ${hopWords(fieldsOf(hop))}`);
  return [joinWords(word(route.type), word(route.dst), hopWords(route), own, ...mtu, ...hops)];
}

function ruleLines(rule: IpJsonObject): string[] {
  const pair = (first: unknown, second: unknown): string | undefined =>
    word(first) && [word(first), word(second)].filter(Boolean).join('/');
  const selectors = Object.keys(rule).filter((name) =>
    /^(oif|tos|ipproto|[sd]port|uid_|tun_id|suppress_ifgroup)/.test(name),
  );
  const words = joinWords(
    'not' in rule && 'not',
    option('from', pair(rule.src, rule.srclen)),
    option('to', pair(rule.dst, rule.dstlen)),
    option('fwmark', pair(rule.fwmark, rule.fwmask)),
    selectors.length > 0 && '[other selectors]',
    options(rule, { iif: 'iif', table: 'lookup', goto: 'goto', suppress_prefixlen: 'suppress_prefixlength' }),
    ('nop' in rule || 'l3mdev' in rule) && 'nop',
    word(rule.action),
  );
  return [`${word(rule.priority)}:\t${words}`];
}

function linkLines(link: IpJsonObject): string[] {
  const info = fieldsOf(link.linkinfo);
  const [data, port] = [fieldsOf(info.info_data), fieldsOf(info.info_slave_data)];
  const names = { id: 'id', remote: 'remote', remote6: 'remote', group: 'group', group6: 'group', link: 'dev' };
  const settings = joinWords(
    Boolean(data.external || data.collect_metadata) && 'external',
    options(data, { ...names, local: 'local', local6: 'local', port: 'dstport' }),
    data.learning === false && 'nolearning',
  );
  const peer = link.link_index === undefined ? '' : `@if${word(link.link_index)}`;
  const flags = listOf(link.flags).map(word).join(',');
  const addresses = listOf(link.addr_info).map(fieldsOf);
  return [
    `${word(link.ifindex)}: ${word(link.ifname)}${peer}: <${flags}> ${options(link, { mtu: 'mtu', master: 'master' })}`,
    `    ${joinWords(`link/${word(link.link_type) ?? 'none'}`, word(link.address))}`,
    ...(info.info_kind ? [`    ${joinWords(word(info.info_kind), settings)}`] : []),
    ...(info.info_slave_kind === 'bridge' ? [`    bridge_slave hairpin ${port.hairpin ? 'on' : 'off'}`] : []),
    ...addresses
      .filter(({ local }) => local)
      .map((at) => `    ${word(at.family)} ${word(at.local)}/${word(at.prefixlen)}`),
  ];
}

function neighbourLines(entry: IpJsonObject): string[] {
  const states = 'proxy' in entry ? ['proxy'] : listOf(entry.state).map(word);
  return [joinWords(word(entry.dst), options(entry, { dev: 'dev', lladdr: 'lladdr' }), ...states)];
}

function forwardingLines(entry: IpJsonObject): string[] {
  return [joinWords(word(entry.mac), options(entry, { ifname: 'dev', dst: 'dst', port: 'port', vni: 'vni' }))];
}

const LISTINGS = {
  links: { starts: /^\s*\[\s*\{\s*"ifindex"/, lines: linkLines },
  fdb: { starts: /^\s*\[\s*\{\s*"mac"/, lines: forwardingLines },
  'routing-rules': { starts: /^\s*\[\s*\{\s*"priority"/, lines: ruleLines },
  neighbours: { starts: /^\s*\[\s*\{\s*"dst"[^{}]*"state"/, lines: neighbourLines },
  routes: { starts: /^\s*\[\s*\{\s*("type": ?"\w+",\s*)?"dst"/, lines: routeLines },
};

export type IpListing = keyof typeof LISTINGS;

/** Which listing this JSON text is, going by its start. */
export function listingOfJson(text: string): IpListing | undefined {
  return (Object.keys(LISTINGS) as IpListing[]).find((name) => LISTINGS[name].starts.test(text));
}

/** Undefined when the text is not whole. */
export function linesOfJson(listing: IpListing, text: string): string[] | undefined {
  try {
    return listOf(JSON.parse(text)).map(fieldsOf).flatMap(LISTINGS[listing].lines);
  } catch {
    return undefined;
  }
}
