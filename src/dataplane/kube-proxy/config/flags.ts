import { parseGoDuration } from '../../../base/duration.ts';
import { pushTo } from '../../../base/util.ts';
import { parseDetectLocalMode, parseMode, type Settings, splitList } from './config.ts';

/** Each flag's values in the order given, by its name without dashes in front. */
export type ProxyFlags = Map<string, string[]>;

// These take a value only after `=`.
const SWITCHES = new Set(['masquerade-all', 'iptables-localhost-nodeports', 'ipvs-strict-arp']);

export function parseFlags(words: readonly string[]): ProxyFlags {
  const flags: ProxyFlags = new Map();
  words.forEach((word, index) => {
    const match = /^--([\w-]+)(?:=(.*))?$/s.exec(word);
    if (!match) return;
    const name = (match[1] as string).replaceAll('_', '-');
    const following = words[index + 1];
    const takesNext = !SWITCHES.has(name) && following !== undefined && !following.startsWith('-');
    pushTo(flags, name, match[2] ?? (takesNext ? following : 'true'));
  });
  return flags;
}

/** The last value given, unless it is empty or refers to an environment variable, which is not read. */
export function flagValue(flags: ProxyFlags, name: string): string | undefined {
  const value = flags.get(name)?.at(-1);
  return value && !value.includes('$') ? value : undefined;
}

const isTrue = (text: string): boolean => /^(1|t|true)$/i.test(text);

export function settingsOfFlags(flags: ProxyFlags): Settings {
  const text = (name: string): string | undefined => flagValue(flags, name);
  const parsed = <Value>(name: string, parse: (value: string) => Value): Value | undefined => {
    const value = text(name);
    return value === undefined ? undefined : parse(value);
  };
  const list = (name: string): string[] => splitList((flags.get(name) ?? []).join(','));
  const address = (listener: string, host: string): string | undefined => {
    const bound = text(`${listener}-bind-address`);
    const port = text(`${listener}-port`);
    return port === undefined || /^(\[.*\]|[^:]*):\d+$/.test(bound ?? '') ? bound : `${bound ?? host}:${port}`;
  };
  const mode = parseMode(text('proxy-mode'));
  const periods = mode === 'ipvs' ? 'ipvs' : 'iptables';
  const gates = list('feature-gates').map((gate) => gate.split('='));
  return {
    mode,
    hostnameOverride: text('hostname-override'),
    bindAddress: text('bind-address'),
    clusterCidrs: parsed('cluster-cidr', splitList),
    detectLocalMode: parseDetectLocalMode(text('detect-local-mode')),
    bridgeInterface: text('pod-bridge-interface'),
    interfaceNamePrefix: text('pod-interface-name-prefix'),
    masqueradeAll: parsed('masquerade-all', isTrue),
    masqueradeBit: mode === 'nftables' ? undefined : parsed('iptables-masquerade-bit', Number),
    localhostNodePorts: parsed('iptables-localhost-nodeports', isTrue),
    nodePortAddresses: list('nodeport-addresses'),
    featureGates: Object.fromEntries(gates.map(([name, on = '']) => [name, isTrue(on)])),
    ipvsScheduler: text('ipvs-scheduler'),
    ipvsExcludeCidrs: list('ipvs-exclude-cidrs'),
    strictArp: parsed('ipvs-strict-arp', isTrue),
    syncPeriodMs: parsed(`${periods}-sync-period`, parseGoDuration),
    minSyncPeriodMs: parsed(`${periods}-min-sync-period`, parseGoDuration),
    metricsBindAddress: address('metrics', '127.0.0.1'),
    healthzBindAddress: address('healthz', '0.0.0.0'),
  };
}
