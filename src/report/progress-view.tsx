import { Box, render, Text } from 'ink';
import type { ReactElement } from 'react';
import type { NodePhase } from '../run/types.ts';
import { counted, groupBy } from '../util.ts';
import { plainText } from './terminal.ts';

const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';
const FRAME_MS = 120;
const MOST_NODES = 8;

/** The nodes that hold the run up come first. */
const PHASES: readonly NodePhase[] = ['starting', 'reading', 'confirming', 'waiting', 'done'];

interface Props {
  phases: ReadonlyMap<string, NodePhase>;
  elapsedMs: number;
  rows: number;
}

export function ProgressView({ phases, elapsedMs, rows }: Props): ReactElement {
  const spinner = SPINNER[Math.floor(elapsedMs / FRAME_MS) % SPINNER.length];
  const nodes = groupBy(phases.keys(), (node) => phases.get(node));
  const most = Math.max(0, Math.min(MOST_NODES, rows - 3));
  const all = phases.size <= most ? [...phases.keys()] : PHASES.flatMap((phase) => nodes.get(phase) ?? []);
  const counts = PHASES.filter((phase) => nodes.has(phase)).map((phase) => `${nodes.get(phase)?.length} ${phase}`);
  return (
    <Box flexDirection="column">
      <Text wrap="truncate">
        <Text color="cyan">{spinner}</Text>{' '}
        {phases.size === 0 ? 'Reading the cluster' : `${counted(phases.size, 'node')}: ${counts.join(', ')}`}
        <Text dimColor> ({Math.floor(elapsedMs / 1000)} s)</Text>
      </Text>
      {all.slice(0, most).map((node) => (
        <Text key={node} wrap="truncate" dimColor={phases.get(node) === 'done'}>
          {`  ${phases.get(node)?.padEnd(10)}  ${plainText(node)}`}
        </Text>
      ))}
      {all.length > most && <Text dimColor>{`  … and ${all.length - most} more`}</Text>}
    </Box>
  );
}

/** Redraws from `phases` until the returned function erases it. */
export function drawProgress(stream: NodeJS.WriteStream, phases: ReadonlyMap<string, NodePhase>): () => void {
  const started = Date.now();
  const frame = (): ReactElement => (
    <ProgressView phases={phases} elapsedMs={Date.now() - started} rows={stream.rows || 24} />
  );
  const app = render(frame(), { stdout: stream, patchConsole: false, exitOnCtrlC: false });
  const timer = setInterval(() => app.rerender(frame()), FRAME_MS);
  return () => {
    clearInterval(timer);
    app.rerender(null);
    app.unmount();
  };
}
