import { counted, groupBy } from '../base/util.ts';
import {
  EVIDENCE_KINDS,
  type EvidenceKind,
  type Gap,
  type NodeState,
  type RawOutput,
  type RawReading,
} from '../model/evidence.ts';
import type { DumpKind } from './detect/hint.ts';
import { addIptables } from './detect/iptables.ts';
import { dropIptablesMirrors, missingRuleset } from './detect/nftables.ts';
import type { DumpSection } from './detect/section.ts';
import { splitOutput } from './detect/split.ts';
import { DUMP_MERGERS } from './detect/topics.ts';

const HOW_TO_COLLECT: Record<EvidenceKind, string> = {
  'iptables-nft': 'iptables-nft-save',
  'iptables-legacy': 'iptables-legacy-save',
  'ip6tables-nft': 'ip6tables-nft-save',
  'ip6tables-legacy': 'ip6tables-legacy-save',
  nftables: 'nft list ruleset',
  ipvs: 'ipvsadm -Sn',
  'ipvs-connections': 'ipvsadm -Lnc',
  ipset: 'ipset save',
  conntrack: 'conntrack -L',
  'conntrack-stats': 'conntrack -S',
  addresses: 'ip address',
  sysctls: 'sysctl -a',
  modules: 'lsmod',
  listeners: 'ss -ltn',
  hostname: 'hostname',
  configz: 'curl 127.0.0.1:10249/configz',
  metrics: 'curl 127.0.0.1:10249/metrics',
  healthz: 'kubectl proxy-doctor capture',
  'health-checks': 'kubectl proxy-doctor capture',
  'proxy-log': 'kubectl logs KUBE-PROXY-POD',
  'proxy-log-previous': 'kubectl logs --previous KUBE-PROXY-POD',
};

/** kube-proxy's own words need no recognising when we fetched them ourselves. */
const TEXT_FIELDS: Partial<Record<EvidenceKind, 'configz' | 'metrics' | 'proxyLog' | 'previousProxyLog'>> = {
  configz: 'configz',
  metrics: 'metrics',
  'proxy-log': 'proxyLog',
  'proxy-log-previous': 'previousProxyLog',
};

function notCollected(kind: EvidenceKind): Gap {
  return { reasonCode: 'not-collected', reason: `The evidence has no output of \`${HOW_TO_COLLECT[kind]}\`.` };
}

function emptyState({ node, started, finished, via, notes }: RawReading): NodeState {
  return {
    node,
    started,
    finished,
    via,
    rules: { iptables: [], nftables: [], virtualServers: [], ipsets: new Map(), addresses: [] },
    flows: [],
    ipvsConnections: [],
    conntrackStats: new Map(),
    sysctls: new Map(),
    modules: new Set(),
    listeners: new Set(),
    healthz: [],
    healthChecks: [],
    gaps: Object.fromEntries(EVIDENCE_KINDS.map((kind) => [kind, notCollected(kind)])),
    notes: [...notes],
  };
}

function sectionsOf(output: RawOutput, state: NodeState): DumpSection[] {
  const field = output.kind && TEXT_FIELDS[output.kind];
  if (output.kind && field) {
    state[field] = (state[field] ?? '') + output.text;
    delete state.gaps[output.kind];
    return [];
  }
  const { sections, strays } = splitOutput(output);
  const [first] = strays;
  if (sections.length === 0) {
    state.notes.push(`${output.name} was not recognised, and is ignored.`);
  } else if (first !== undefined && !output.kind) {
    state.notes.push(`${output.name}:${first + 1}: ignored ${counted(strays.length, 'line')} of other text.`);
  }
  return sections;
}

/** Never throws for what a file holds: whatever cannot be trusted to be whole gets a gap that says where and why. */
export function parseReading(raw: RawReading): NodeState {
  const state = emptyState(raw);
  const byTopic = groupBy(
    raw.outputs.flatMap((output) => sectionsOf(output, state)),
    (section) => section.dumpKind,
  );
  const add = (dumpKind: Exclude<DumpKind, 'iptables'>): void => {
    const sections = byTopic.get(dumpKind);
    if (!sections) return;
    const gap = DUMP_MERGERS[dumpKind](state, sections);
    if (gap) state.gaps[dumpKind] = gap;
    else delete state.gaps[dumpKind];
  };
  // In this order, each can be held against the one before.
  add('nftables');
  addIptables(state, byTopic.get('iptables') ?? []);
  const lost = missingRuleset(state, byTopic.get('nftables') ?? []);
  if (lost) state.gaps.nftables = lost;
  dropIptablesMirrors(state);
  for (const dumpKind of Object.keys(DUMP_MERGERS) as (keyof typeof DUMP_MERGERS)[])
    if (dumpKind !== 'nftables') add(dumpKind);
  Object.assign(state.gaps, raw.gaps);
  return state;
}
