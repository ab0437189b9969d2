// The lines that show which nodes a run is waiting for.
import { Box, render, Text } from 'ink';
import type { ReactElement } from 'react';
import { counted, groupBy } from '../../base/util.ts';
import type { NodePhase } from '../../run/types.ts';
import { paint, plainText, type Terminal } from './terminal.ts';

const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';
const MAX_NODES = 8;

/** The nodes that hold the run up come first. */
const PHASES: readonly NodePhase[] = ['starting', 'reading', 'confirming', 'waiting', 'done'];

interface ProgressProps {
  phases: ReadonlyMap<string, NodePhase>;
  elapsedMs: number;
  screen: Terminal & { height: number };
}

export function ProgressLines({ phases, elapsedMs, screen }: ProgressProps): ReactElement {
  const spinner = paint(screen, 'cyan', SPINNER.charAt(Math.floor(elapsedMs / 200) % SPINNER.length));
  const nodes = groupBy(phases.keys(), (node) => phases.get(node));
  // ink clears the scrollback for a frame as tall as the terminal.
  const most = Math.max(0, Math.min(MAX_NODES, screen.height - 4));
  const all = phases.size <= most ? [...phases.keys()] : PHASES.flatMap((phase) => nodes.get(phase) ?? []);
  const counts = PHASES.filter((phase) => nodes.has(phase)).map((phase) => `${nodes.get(phase)?.length} ${phase}`);
  return (
    <Box flexDirection="column" width={screen.width - 1}>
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
        {most > 0 && all.length > most && <Text>… and {all.length - most} more</Text>}
      </Box>
    </Box>
  );
}

export interface ProgressView {
  update(props: ProgressProps): void;
  close(): void;
}

export function openProgressView(stream: NodeJS.WriteStream): ProgressView {
  const ink = render(null, { stdout: stream, patchConsole: false, exitOnCtrlC: false });
  return {
    update: (props) => ink.rerender(<ProgressLines {...props} />),
    close(): void {
      ink.rerender(null);
      ink.clear();
      ink.unmount();
    },
  };
}
