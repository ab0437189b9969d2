import { cp, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import type { Lab } from '../../test/support/lab/index.ts';

/** Saves each node in a folder of its own, with the API's objects and only the metrics of the release and the last sync. */
export async function saveApart(lab: Lab, nodes: number[], folders: string[]): Promise<void> {
  const scratch = await lab.scratch();
  await lab.snapshot(scratch, nodes);
  for (const [at, folder] of folders.entries()) {
    const node = `nodes/node-${nodes[at]}`;
    const metrics = await readFile(`${scratch}/${node}/metrics.txt`, 'utf8');
    await rm(folder, { recursive: true, force: true });
    await mkdir(`${folder}/nodes`, { recursive: true });
    await cp(`${scratch}/cluster`, `${folder}/cluster`, { recursive: true });
    await cp(`${scratch}/${node}`, `${folder}/${node}`, { recursive: true });
    await writeFile(
      `${folder}/${node}/metrics.txt`,
      metrics.match(/^(kubernetes_build_info|kubeproxy_sync_proxy_rules_last_).*\n/gm)?.join('') ?? '',
    );
  }
  await rm(scratch, { recursive: true });
}
