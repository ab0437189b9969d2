import { Box, renderToString, Text } from 'ink';
import { counted, groupBy } from '../../base/util.ts';
import type { NodePhase } from '../../run/types.ts';
import { paint, plainText, type Terminal } from './terminal.ts';

const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';
const MAX_NODES = 8;

/** The nodes that hold the run up come first. */
const PHASES: readonly NodePhase[] = ['starting', 'reading', 'confirming', 'waiting', 'done'];

export function progressFrame(
  phases: ReadonlyMap<string, NodePhase>,
  elapsedMs: number,
  screen: Terminal & { height: number },
): string {
  const spinner = paint(screen, 'cyan', SPINNER.charAt(Math.floor(elapsedMs / 200) % SPINNER.length));
  const nodes = groupBy(phases.keys(), (node) => phases.get(node));
  const most = Math.max(0, Math.min(MAX_NODES, screen.height - 3));
  const all = phases.size <= most ? [...phases.keys()] : PHASES.flatMap((phase) => nodes.get(phase) ?? []);
  const counts = PHASES.filter((phase) => nodes.has(phase)).map((phase) => `${nodes.get(phase)?.length} ${phase}`);
  return renderToString(
    <Box flexDirection="column">
      <Text wrap="truncate">
        {spinner} {counted(phases.size, 'node')}: {counts.join(', ')} ({Math.floor(elapsedMs / 1000)} s)
      </Text>
      <Box flexDirection="column" paddingLeft={2}>
        {all.slice(0, most).map((node) => (
          <Text key={node} wrap="truncate">
            {paint(
              screen,
              phases.get(node) === 'done' ? 'dim' : [],
              `${phases.get(node)?.padEnd(12)}${plainText(node)}`,
            )}
          </Text>
        ))}
        {all.length > most && <Text>… and {all.length - most} more</Text>}
      </Box>
    </Box>,
    { columns: screen.width - 1 },
  );
}
