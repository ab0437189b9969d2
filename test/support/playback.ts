// Plays edited samples as a cluster that is read several times, on a clock that never makes the test wait.
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { SAMPLE_TIME, sampleFiles } from './proxy-evidence.ts';

/** All three nodes of a sample. `edits` is by node. */
export function clusterFiles({ sample = 'healthy', edits = {}, objects = undefined } = {}) {
  const nodes = ['node-1', 'node-2', 'node-3'];
  return Object.assign({}, ...nodes.map((node) => sampleFiles({ sample, node, edits: edits[node], objects })));
}

/** A node's nth reading comes from the nth set of files, or from the last. `asked` lists them with their waits. */
export function playback(...rounds) {
  const { savedNodes: _saved, ...first } = sourceFromFiles(rounds[0]);
  const asked = [];
  const released = [];
  const nextReading = async (node, notBefore = SAMPLE_TIME) => {
    const earlier = asked.filter((reading) => reading.node === node);
    asked.push({ node, waitedMs: notBefore - (earlier.at(-1)?.time ?? SAMPLE_TIME), time: notBefore });
    const raw = await sourceFromFiles(rounds[earlier.length] ?? rounds.at(-1)).nextReading(node);
    const times = { started: notBefore, finished: notBefore };
    return raw ? { ...raw, via: 'debug-pod', ...times } : { node, outputs: [], gaps: {}, notes: [], ...times };
  };
  const release = async (node) => void released.push(node);
  const cluster = async () => ({ ...(await first.cluster()), origin: 'live' });
  return { ...first, cluster, nextReading, release, asked, released };
}
