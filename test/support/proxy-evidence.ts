// The recorded samples, edited to show what the lab cannot cause: node-1 runs iptables mode, node-2 nftables, node-3 IPVS.
import { readdirSync, readFileSync } from 'node:fs';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { fixture } from './cli.ts';

export const readFixture = (path) => readFileSync(fixture(path), 'utf8');

/** When the samples were read, a little after kube-proxy's last sync. */
export const SAMPLE_TIME = Date.parse('2026-12-25T08:03:33Z');

/** An edit is a file's new text, a function of its old text, or null to leave it out. */
export function sampleFiles({ sample = 'healthy', node = 'node-1', edits = {}, objects = (_items) => {} }) {
  const list = JSON.parse(readFixture(`samples/${sample}/cluster/objects.json`));
  objects(list.items);
  const files = { 'cluster/objects.json': JSON.stringify(list) };
  const folder = `samples/${sample}/nodes/${node}`;
  for (const name of new Set([...readdirSync(fixture(folder)), ...Object.keys(edits)])) {
    const edit = name in edits ? edits[name] : (text) => text;
    if (edit !== null)
      files[`nodes/${node}/${name}`] = typeof edit === 'string' ? edit : edit(readFixture(`${folder}/${name}`));
  }
  return files;
}

export const diagnoseSample = (change = {}, options = {}) => diagnose(sourceFromFiles(sampleFiles(change)), options);

/** Plays edited samples as a live node's readings, five seconds apart. The report also says how many were asked for. */
export async function diagnoseReadings(...changes) {
  const sources = changes.map((change) => sourceFromFiles(sampleFiles(change)));
  let readings = 0;
  const nextReading = async (node) => {
    const change = changes[readings];
    const time = SAMPLE_TIME + 5000 * readings;
    const raw = await sources[readings++]?.nextReading(node);
    return (
      raw && {
        ...raw,
        outputs: [...raw.outputs, ...(change.outputs ?? [])],
        origin: 'live',
        via: 'debug-pod',
        started: time,
        finished: time,
      }
    );
  };
  return { ...(await diagnose({ ...sources[0], nextReading })), readings };
}

/** An edit that must change something. */
export const replace = (pattern, replacement) => (text) => {
  const edited = text.replace(pattern, replacement);
  if (edited === text) throw new Error(`${pattern} is not in the sample`);
  return edited;
};

export function podObject(key, { node = 'node-1', labels = {}, spec = {}, status = {}, metadata = {} } = {}) {
  const [namespace, name] = key.split('/');
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { namespace, name, labels, ...metadata },
    spec: { nodeName: node, containers: [{ name: 'main' }], ...spec },
    status: { phase: 'Running', ...status },
  };
}

export function proxyPod({
  container = {},
  containerStatus = {},
  labels = { 'k8s-app': 'kube-proxy' },
  spec = {},
  ...rest
} = {}) {
  const running = { name: 'kube-proxy', state: { running: { startedAt: '2026-12-25T08:00:00Z' } } };
  return podObject(`kube-system/kube-proxy-${rest.node ?? 'abcde'}`, {
    ...rest,
    labels,
    spec: { hostNetwork: true, containers: [{ name: 'kube-proxy', ...container }], ...spec },
    status: { containerStatuses: [{ ...running, ...containerStatus }], ...rest.status },
  });
}

export function configMap(name, data, metadata = {}) {
  return { apiVersion: 'v1', kind: 'ConfigMap', metadata: { namespace: 'kube-system', name, ...metadata }, data };
}

/** Adds objects to a sample. */
export const adding =
  (...added) =>
  (items) =>
    items.push(...added);
