// `--redact`. A reading is parsed, rewritten and printed again, so text that no parser understood is never saved.
import { randomBytes } from 'node:crypto';
import type { FlowDirection, Ruleset } from '../../kernel/types.ts';
import type { ClusterRecord, NodeState, PortProbe } from '../../model/evidence.ts';
import type { Redactor } from '../capture/index.ts';
import { reprint } from '../capture/reprint.ts';
import { parseReading } from '../reading.ts';
import { AddressMap } from './addresses.ts';
import { ChainNames } from './chains.ts';
import { learnChains, redactIptables } from './iptables.ts';
import { Names } from './names.ts';
import { redactNftTable } from './nftables.ts';
import { learnNames, redactGaps, redactRecord } from './objects.ts';
import { redactSettings } from './settings.ts';

const KEPT_METRIC = /^(kubeproxy_\w+|kubernetes_build_info|process_start_time_seconds|rest_client_requests_total)[{ ]/;

function redactMetrics(text: string, names: Names): string {
  const kept = text.split('\n').filter((line) => KEPT_METRIC.test(line));
  return kept.join('\n').replace(/(?<=\bhost=")[^"]*/g, (host) => names.name(host));
}

/** A port that is not kube-proxy's may answer with anything. */
function redactProbe(probe: PortProbe, names: Names): PortProbe {
  if (typeof probe.result !== 'object') return probe;
  const { status, body } = probe.result;
  const kept = /"(localEndpoints|lastUpdated)"/.test(body) ? body : '';
  return {
    ...probe,
    result: { status, body: kept.replace(/(?<="(?:namespace|name)": ?")[^"]*/g, (name) => names.name(name)) },
  };
}

function moved<Value extends { ip: string }>(value: Value, { addresses }: Names): Value {
  return { ...value, ip: addresses.ip(value.ip) };
}

function redactRules(rules: Ruleset, names: Names, chains: ChainNames): Ruleset {
  for (const each of rules.iptables) learnChains(each, chains);
  const member = (text: string, type: string): string =>
    type === 'list:set' ? chains.rename(text) : names.addresses.inText(text);
  return {
    iptables: rules.iptables.map((each) => redactIptables(each, names, chains)),
    nftables: rules.nftables.map((table) => redactNftTable(table, names, chains)),
    virtualServers: rules.virtualServers.map((server) => ({
      ...moved(server, names),
      realServers: server.realServers.map((real) => moved(real, names)),
    })),
    ipsets: new Map(
      [...rules.ipsets].map(([name, set]) => [
        chains.rename(name),
        { ...set, members: new Set([...set.members].map((text) => member(text, set.type))) },
      ]),
    ),
    addresses: rules.addresses.map((address) => moved(address, names)),
  };
}

function redactState(state: NodeState, names: Names, chains: ChainNames, prose: (text: string) => string): NodeState {
  const hostname = state.hostname?.toLowerCase();
  for (const name of [state.node, state.hostname, hostname]) names.learn(name);
  const direction = ({ source, destination }: FlowDirection): FlowDirection => ({
    source: moved(source, names),
    destination: moved(destination, names),
  });
  return {
    ...state,
    node: names.name(state.node),
    rules: redactRules(state.rules, names, chains),
    flows: state.flows.map((flow) => ({ ...flow, original: direction(flow.original), reply: direction(flow.reply) })),
    ipvsConnections: state.ipvsConnections.map((each) => ({
      ...each,
      client: moved(each.client, names),
      virtual: moved(each.virtual, names),
      real: moved(each.real, names),
    })),
    hostname: hostname && names.name(hostname),
    configz: state.configz && redactSettings(state.configz, names),
    metrics: state.metrics && redactMetrics(state.metrics, names),
    proxyLog: state.proxyLog && prose(state.proxyLog),
    previousProxyLog: state.previousProxyLog && prose(state.previousProxyLog),
    healthz: state.healthz.map((probe) => redactProbe(probe, names)),
    healthChecks: state.healthChecks.map((probe) => redactProbe(probe, names)),
    gaps: redactGaps(state.gaps, prose),
    notes: state.notes.map(prose),
  };
}

/** The key is never saved, so a replacement cannot be undone or tried against guessed names. */
export function redactorOf(record: ClusterRecord, key = randomBytes(32)): Redactor {
  const names = new Names(key, new AddressMap(key));
  learnNames(record, names);
  const chains = new ChainNames(record, names);
  const prose = (text: string): string => names.prose(text, (token) => chains.hashed(token));
  return {
    record: redactRecord(record, names),
    reading: (raw) => reprint(redactState(parseReading(raw), names, chains, prose)),
    name: (name) => names.name(name),
    text: prose,
  };
}
