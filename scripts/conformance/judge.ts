import { expectationOf } from '../../src/dataplane/kube-proxy/expect/index.ts';
import { loadEvidence } from '../../src/evidence/files/index.ts';
import { openRun, readContext } from '../../src/run/open.ts';
import type { Cell } from './cells.ts';

export async function contextsOf(folder: string) {
  const run = await openRun(await loadEvidence([folder], {}), {});
  return Promise.all(run.nodes.map((node) => readContext(run, node)));
}

/** Everything that keeps the one node of a folder from being exactly what the generator says. */
export async function faultsOf(folder: string, cell: Cell): Promise<string[]> {
  const [context] = await contextsOf(folder);
  const { mode, release } = context.profile;
  if (mode !== cell.mode || release.text !== cell.version) return [`Taken for ${mode} ${release.text}`];
  const { differences, gap } = expectationOf(context);
  const lines = differences.flatMap(({ residue, family, table = '', lines }) =>
    residue
      ? []
      : lines.filter(({ sign }) => sign !== ' ').map(({ sign, text }) => `${family} ${table} ${sign}${text}`),
  );
  return gap ? [gap.reason, ...lines] : lines;
}
