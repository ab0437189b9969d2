// Finds the node or zone that the failing pairs of nodes have in common.
import { groupBy, listed, sortedUnique, unique } from '../../base/util.ts';
import { zoneOf } from '../../model/nodes.ts';
import type { ProbedLink } from '../../model/probes.ts';
import type { ClusterView } from '../../model/view.ts';

export interface Blame {
  links: ProbedLink[];
  /** The nodes at fault, as far as the probes tell. */
  nodes: string[];
  /** The text after "between" in a summary. */
  between: string;
  /** Used in a finding's `cause`, so it holds no names. */
  kind: 'node' | 'zone' | 'all' | 'pair';
}

export const endsOf = ({ from, peer }: ProbedLink): string[] => [from.node, peer].sort();
const pairOf = (link: ProbedLink): string => endsOf(link).join(' ');
const pairsOf = (links: ProbedLink[]): string[] => unique(links.map(pairOf));

/** Links are of one family. A pair fails if either direction does. */
export function blame(cluster: ClusterView, failed: ProbedLink[], tested: ProbedLink[]): Blame[] {
  const bad = new Set(pairsOf(failed));
  const nodesOf = (links: ProbedLink[]): string[] => sortedUnique(links.flatMap(endsOf));
  const good = tested.filter((link) => !bad.has(pairOf(link)));
  if (good.length === 0 && bad.size > 1) {
    const nodes = nodesOf(failed);
    const hub = nodes.find((node) => failed.every((link) => endsOf(link).includes(node)));
    const between = hub ? `${hub} and its peers (${listed(nodes.filter((node) => node !== hub))})` : listed(nodes, 4);
    return [{ links: failed, nodes, between, kind: 'all' }];
  }
  const blamed: Blame[] = [];
  let left = failed;
  const take = (
    touches: (link: ProbedLink) => boolean,
    describe: (links: ProbedLink[]) => Omit<Blame, 'links'>,
  ): void => {
    const links = left.filter(touches);
    if (pairsOf(links).length < 2 || good.some(touches)) return;
    blamed.push({ links, ...describe(links) });
    left = left.filter((link) => !touches(link));
  };
  const zone = (node: string): string | undefined => zoneOf(cluster.nodes.get(node));
  const zones = [...groupBy(nodesOf(failed), zone)].sort(([, some], [, others]) => some.length - others.length);
  for (const [name, members] of zones.filter(([name, members]) => name && members.length > 1)) {
    const leaves = (link: ProbedLink): boolean => endsOf(link).filter((node) => zone(node) === name).length === 1;
    take(leaves, () => ({ nodes: members, between: `zone ${name} and other zones`, kind: 'zone' }));
  }
  for (const node of nodesOf(left)) {
    const others = (links: ProbedLink[]): string => listed(nodesOf(links).filter((other) => other !== node));
    take(
      (link) => endsOf(link).includes(node),
      (links) => ({ nodes: [node], between: `${node} and its peers (${others(links)})`, kind: 'node' }),
    );
  }
  for (const links of groupBy(left, pairOf).values()) {
    blamed.push({ links, nodes: nodesOf(links), between: listed(nodesOf(links)), kind: 'pair' });
  }
  return blamed;
}
