import { familyOf } from '../../../base/net/address.ts';
import { formatSocket } from '../../../base/net/socket.ts';
import { groupBy, sortedUnique, unique } from '../../../base/util.ts';
import { replacedGap } from '../../../dataplane/carriers/index.ts';
import type { Gap } from '../../../model/evidence.ts';
import { objectKey } from '../../../model/objects.ts';
import type { FindingCode } from '../../catalogue/index.ts';
import type { Check, CheckResult, NodeContext, Observation, Remedy } from '../../types.ts';
import { contextLines, deleteStep, removeRealServerSteps, type StaleGroup, summarizeFlows } from './describe.ts';
import { type Activity, flowActivity, ipvsActivity } from './idle.ts';
import { findStaleFlows, findStaleIpvsConnections, type Staleness } from './stale.ts';

const FLOWS_SHOWN = 4;

/** A stale entry of either table. */
interface StaleEntry extends Staleness {
  client: string;
  text: string;
  activity: Activity;
}

interface FlowTable {
  code: FindingCode;
  noun: string;
  steps(group: StaleGroup): Remedy[];
}

const CONNTRACK: FlowTable = { code: 'conntrack-stale-udp', noun: 'UDP flow', steps: ([first]) => [deleteStep(first)] };
const IPVS: FlowTable = { code: 'conntrack-ipvs-pinned', noun: 'IPVS UDP flow', steps: removeRealServerSteps };

/** kube-proxy's known bugs are told apart by the shape and the kind of frontend, so both lead the cause. */
function causeOf({ shape, port, destination, viaNodePort }: Staleness): string {
  const unowned = viaNodePort ? destination.port : formatSocket(destination);
  return `${shape} ${viaNodePort ? 'node-port' : 'address'} ${port?.label ?? unowned}`;
}

function observe(context: NodeContext, table: FlowTable, all: StaleGroup<StaleEntry>): Observation {
  const live = all.filter(({ activity }) => activity.state !== 'idle');
  const idle = live.length === 0;
  const group = (idle ? all : live) as StaleGroup<StaleEntry>;
  const [first] = group;
  const senders = unique(group.map(({ client }) => client)).flatMap(
    (ip) => context.cluster.index.pods.withAddress(ip) ?? [],
  );
  const clients = sortedUnique(senders.map((pod) => `pod ${objectKey(pod)}`));
  const summarize = (count: number): string => summarizeFlows(group, count, idle ? `idle ${table.noun}` : table.noun);
  const families = unique(group.map(({ destination }) => familyOf(destination.ip)));
  const { port } = first;
  return {
    code: table.code,
    severity: idle ? 'info' : 'error',
    cause: causeOf(first),
    services: first.service ? [first.service] : [],
    ports: port ? families.map((family) => ({ name: port.name, protocol: 'UDP', family })) : [],
    summary: summarize(group.length),
    tally: { count: group.length, summarize },
    evidence: [...group.slice(0, FLOWS_SHOWN).map(({ text }) => text), ...contextLines(first, clients)],
    next: idle ? [] : table.steps(group),
  };
}

function entriesOf(context: NodeContext): [FlowTable, StaleEntry[]][] {
  const flows = findStaleFlows(context);
  const rows = findStaleIpvsConnections(context);
  if (flows.length + rows.length === 0) return [];
  const [ofFlow, ofRow] = [flowActivity(context), ipvsActivity(context)];
  return [
    [
      CONNTRACK,
      flows.map(({ flow, ...stale }) => ({
        ...stale,
        client: flow.original.source.ip,
        text: flow.text,
        activity: ofFlow(flow),
      })),
    ],
    [
      IPVS,
      rows.map(({ connection: row, ...stale }) => ({
        ...stale,
        client: row.client.ip,
        text: row.text,
        activity: ofRow(row),
      })),
    ],
  ];
}

/** How long until a group that sends nothing can be called idle. A group with one active flow needs no waiting. */
function patienceMs(group: StaleEntry[]): number {
  if (group.some(({ activity }) => activity.state === 'active')) return 0;
  return group.reduce(
    (most, { activity }) => Math.max(most, activity.state === 'quiet' ? activity.secondsToIdle * 1000 : 0),
    0,
  );
}

function gapOf({ state, profile }: NodeContext): Gap | undefined {
  return state.gaps.conntrack ?? (profile.mode === 'ipvs' ? state.gaps['ipvs-connections'] : undefined);
}

function run(context: NodeContext): CheckResult {
  const { cluster, profile } = context;
  const notApplicable = replacedGap(profile, 'proxy-replaced');
  if (notApplicable) return { observations: [], notApplicable };
  const unreadObjects = cluster.gaps.Service ?? cluster.gaps.EndpointSlice;
  if (unreadObjects) return { observations: [], gap: unreadObjects };
  const groups = entriesOf(context).flatMap(([table, entries]) =>
    [...groupBy(entries, causeOf).values()].map((group) => ({ table, group: group as StaleGroup<StaleEntry> })),
  );
  return {
    observations: groups.map(({ table, group }) => observe(context, table, group)),
    gap: gapOf(context),
    readAgainAfterMs: groups.reduce((most, { group }) => Math.max(most, patienceMs(group)), 0),
  };
}

export const staleFlowsCheck: Check<NodeContext> = { area: 'conntrack', run };
