// The comparison of one family on one node.
import { compareSections } from '../compare/index.ts';
import { type Section, sectionsOf } from '../compare/sections.ts';
import type { Ruleset } from '../kernel/types.ts';
import { RENDERERS } from '../modes/index.ts';
import type { NodeSettings } from '../modes/types.ts';
import { routeOf } from '../routes/route.ts';
import type { Route } from '../routes/types.ts';
import type { Gap } from '../snapshot/types.ts';
import { ownedRules } from './actual.ts';
import { attribute } from './attribute.ts';
import { unreadParts } from './gaps.ts';
import { type Fit, fitChanges } from './lag.ts';
import { orderingOf } from './layout.ts';
import { withoutOthersBlocks } from './listed.ts';
import { Owners } from './owners.ts';
import { sift } from './residue.ts';
import { settingsOf } from './settings.ts';
import type { Site } from './site.ts';
import type { Difference, FamilyFacts } from './types.ts';

interface Rules {
  routes: Route[];
  expected: Ruleset;
  actual: Ruleset;
}

interface Comparison {
  differences: Difference[];
  gap: Gap | undefined;
}

function nodeGap({ cluster, state }: Site): Gap {
  const reason = `Some rules depend on the Node object of ${state.node}, which was not read.`;
  return { reasonCode: cluster.gaps.Node?.reasonCode ?? 'not-collected', reason };
}

/** Without the Node object its zone is unknown, and so are the backends of Services with hints. */
function withoutHinted({ differences, gap }: Comparison, site: Site): Comparison {
  const hinted = site.ports.filter(({ endpoints }) => endpoints.some(({ zoneHints }) => zoneHints));
  const services = new Set(hinted.map(({ service }) => service));
  const judged = differences.filter(({ owners }) => !owners.some(({ service }) => services.has(service)));
  const isDoubtful = judged.length < differences.length;
  return { differences: judged, gap: gap ?? (isDoubtful ? nodeGap(site) : undefined) };
}

function compare(site: Site, settings: NodeSettings, fits: Map<string, Fit>, rules: Rules): Comparison {
  const { cluster, state, profile, mode, family, found, node } = site;
  const lacksPodCidr = !node && profile.config.detectLocalMode === 'NodeCIDR';
  const unlisted = cluster.gaps.Service ?? cluster.gaps.EndpointSlice ?? (lacksPodCidr ? nodeGap(site) : undefined);
  if (unlisted) return { differences: [], gap: unlisted };
  const unread = unreadParts(state, mode, found);
  const isRead = ({ tool, table }: Section): boolean =>
    table !== 'mangle' && !unread.some((part) => part.tool === tool && (part.table ?? table) === table);
  const whole = (ruleset: Ruleset): Map<string, Section> =>
    new Map([...sectionsOf(ruleset, family)].filter(([, section]) => isRead(section)));
  const { routes, expected, actual } = rules;
  const owners = new Owners(routes, family);
  const [wanted, present] = [whole(expected), whole(actual)];
  const compared = cluster.only ? withoutOthersBlocks(present, wanted, site, owners) : present;
  const blocks = compareSections(wanted, compared, orderingOf(mode));
  const differences = sift(attribute(blocks, owners, mode), { site, settings, expected, owners, fits });
  const comparison = { differences, gap: unread[0]?.gap };
  return node ? comparison : withoutHinted(comparison, site);
}

export function expectFamily(site: Site): Rules & Comparison & { facts: FamilyFacts } {
  const { state, mode, family, found, ports } = site;
  const settings = settingsOf(site);
  const fits = fitChanges(site, settings);
  const routes = [
    ...ports.filter(({ service }) => !fits.has(service)).map((port) => routeOf(port, settings)),
    ...[...fits.values()].flatMap((fit) => fit.routes),
  ];
  const expected = RENDERERS[mode](routes, settings);
  const rules = { routes, expected, actual: ownedRules(found, expected, state) };
  const { nodeIp, podTraffic, hostIps } = settings;
  const nodePortIps = mode === 'ipvs' && settings.nodePortIps === 'all' ? hostIps : settings.nodePortIps;
  return { facts: { family, nodeIp, podTraffic, nodePortIps }, ...rules, ...compare(site, settings, fits, rules) };
}
