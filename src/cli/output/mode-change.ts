import type { ModeChange, ModeChangeKind, ModeComparison } from '../../analysis/traffic/mode-change.ts';
import { counted, groupBy, listed, unique } from '../../base/util.ts';
import { paint, plainText, type Terminal, wrapText } from './terminal.ts';

const ADVICE: Record<ModeChangeKind, [heading: string, advice: string]> = {
  'localhost-node-port': ['Node ports on localhost', "Point these clients at the node's own address."],
  'node-port-address': [
    "Node ports on the node's other addresses",
    'To keep them, set nodePortAddresses to the ranges in use.',
  ],
  'local-policy': [
    'Local traffic policy',
    'Run a backend on every node that gets this traffic, or use the Cluster policy.',
  ],
  masquerade: ['Source addresses', "Check network policies and applications that go by the client's address."],
  other: ['Other changes', 'Try these on one node first.'],
};
const MAX_CHANGES = 20;

function changeLine({ service, destination, clients, before, after }: ModeChange): string {
  return `${service}: traffic from ${listed(clients)} to ${destination} ${before} now, and ${after} afterwards`;
}

function groupLines(alike: ModeComparison[], terminal: Terminal): string[] {
  const { from, to, version, changes } = alike[0] as ModeComparison;
  const node = listed(
    alike.map((each) => each.node),
    5,
  );
  const services = unique(changes.map(({ service }) => service)).length;
  const verdict =
    services === 0 ? 'no Service would behave differently' : `${counted(services, 'Service')} would behave differently`;
  const lines = [paint(terminal, 'bold', plainText(`${node}, from ${from} to ${to} ${version}: ${verdict}`))];
  if (alike.length > 1 && changes.length > 0) {
    lines.push(plainText(`  The addresses are those of ${alike[0]?.node}; -o json has every node's.`));
  }
  for (const [kind, ofKind] of groupBy(changes, (change) => change.kind)) {
    const [heading, advice] = ADVICE[kind];
    lines.push(`  ${paint(terminal, 'yellow', heading)}`);
    for (const change of ofKind.slice(0, MAX_CHANGES))
      lines.push(...wrapText(plainText(changeLine(change)), terminal.width, '    ', '      '));
    if (ofKind.length > MAX_CHANGES) lines.push(`    and ${ofKind.length - MAX_CHANGES} more, which -o json lists`);
    lines.push(...wrapText(advice, terminal.width, '    ').map((line) => paint(terminal, 'dim', line)));
  }
  return lines;
}

/** A node port is on each node's own addresses, so those are left out when nodes are compared. */
function signatureOf({ from, to, version, changes }: ModeComparison): string {
  const lines = changes.map((change) => changeLine({ ...change, destination: change.destination.replace(/.*:/, '') }));
  return JSON.stringify([from, to, version, unique(lines).sort()]);
}

export function renderModeChanges(nodes: ModeComparison[], terminal: Terminal): string {
  const groups = [...groupBy(nodes, signatureOf).values()];
  return `${groups.map((alike) => groupLines(alike, terminal).join('\n')).join('\n\n')}\n`;
}
