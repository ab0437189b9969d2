// The comparison of one family on one node.

import type { Ruleset } from '../../../kernel/types.ts';
import type { Gap } from '../../../model/evidence.ts';
import { compareSections } from '../compare/index.ts';
import { type RuleSection, sectionsOf } from '../compare/sections.ts';
import { planOf } from '../plan/plan.ts';
import type { ServicePortPlan } from '../plan/types.ts';
import { RENDERERS } from '../render/index.ts';
import type { NodeSettings } from '../render/types.ts';
import { ownedRules } from './actual.ts';
import { attribute } from './attribute.ts';
import { unreadParts } from './gaps.ts';
import type { FamilyInputs } from './inputs.ts';
import { fitChanges, type LagMatch } from './lag.ts';
import { orderingOf } from './layout.ts';
import { withoutOthersBlocks } from './listed.ts';
import { Owners } from './owners.ts';
import { markResidue } from './residue.ts';
import { settingsOf } from './settings.ts';
import { tooOldGap } from './too-old.ts';
import type { Difference, FamilyFacts } from './types.ts';

interface FamilyRules {
  plans: ServicePortPlan[];
  expected: Ruleset;
  actual: Ruleset;
}

interface FamilyComparison {
  differences: Difference[];
  gap: Gap | undefined;
}

function nodeGap({ cluster, state }: FamilyInputs): Gap {
  const reason = `Some rules depend on the Node object of ${state.node}, which was not read.`;
  return { reasonCode: cluster.gaps.Node?.reasonCode ?? 'not-collected', reason };
}

/** Without the Node object its zone is unknown, and so are the backends of Services with hints. */
function withoutHinted({ differences, gap }: FamilyComparison, inputs: FamilyInputs): FamilyComparison {
  const hinted = inputs.ports.filter(({ endpoints }) => endpoints.some(({ zoneHints }) => zoneHints));
  const services = new Set(hinted.map(({ service }) => service));
  const judged = differences.filter(({ owners }) => !owners.some(({ service }) => services.has(service)));
  const isDoubtful = judged.length < differences.length;
  return { differences: judged, gap: gap ?? (isDoubtful ? nodeGap(inputs) : undefined) };
}

function compare(
  inputs: FamilyInputs,
  settings: NodeSettings,
  fits: Map<string, LagMatch>,
  rules: FamilyRules,
): FamilyComparison {
  const { cluster, state, profile, mode, family, found, node } = inputs;
  const tooOld = tooOldGap(profile);
  if (tooOld) return { differences: [], gap: tooOld };
  const lacksPodCidr = !node && profile.config.detectLocalMode === 'NodeCIDR';
  const unlisted = cluster.gaps.Service ?? cluster.gaps.EndpointSlice ?? (lacksPodCidr ? nodeGap(inputs) : undefined);
  if (unlisted) return { differences: [], gap: unlisted };
  const unread = unreadParts(state, mode, found);
  const isRead = ({ tool, table }: RuleSection): boolean =>
    table !== 'mangle' && !unread.some((part) => part.tool === tool && (part.table ?? table) === table);
  const whole = (ruleset: Ruleset): Map<string, RuleSection> =>
    new Map([...sectionsOf(ruleset, family)].filter(([, section]) => isRead(section)));
  const { plans, expected, actual } = rules;
  const owners = new Owners(plans, family);
  const [wanted, present] = [whole(expected), whole(actual)];
  const compared = cluster.only ? withoutOthersBlocks(present, wanted, inputs, owners) : present;
  const blocks = compareSections(wanted, compared, orderingOf(mode));
  const differences = markResidue(attribute(blocks, owners, mode), { inputs, settings, expected, owners, fits });
  const comparison = { differences, gap: unread[0]?.gap };
  return node ? comparison : withoutHinted(comparison, inputs);
}

export function expectFamily(inputs: FamilyInputs): FamilyRules & FamilyComparison & { facts: FamilyFacts } {
  const { state, mode, family, found, ports } = inputs;
  const settings = settingsOf(inputs);
  const fits = fitChanges(inputs, settings);
  const plans = [
    ...ports.filter(({ service }) => !fits.has(service)).map((port) => planOf(port, settings)),
    ...[...fits.values()].flatMap((fit) => fit.plans),
  ];
  const expected = RENDERERS[mode](plans, settings);
  const rules = { plans, expected, actual: ownedRules(found, expected, state) };
  const { nodeIp, podTraffic, hostIps } = settings;
  const nodePortIps = mode === 'ipvs' && settings.nodePortIps === 'all' ? hostIps : settings.nodePortIps;
  return { facts: { family, nodeIp, podTraffic, nodePortIps }, ...rules, ...compare(inputs, settings, fits, rules) };
}
