// Tells the debug pods that a run still uses from those that a killed run left behind.
import { createHash } from 'node:crypto';
import { readFileSync, readlinkSync } from 'node:fs';
import { hostname } from 'node:os';
import type { Labels, Pod } from '../../../model/objects.ts';

const MANAGED_BY = 'app.kubernetes.io/managed-by';
const PROGRAM = 'kubectl-proxy-doctor';
const OWNER = 'kubectl-proxy-doctor/owner';
/** Allows for clocks that disagree. */
const CLOCK_MARGIN_MS = 5 * 60_000;

export const DEBUG_POD_SELECTOR = `${MANAGED_BY}=${PROGRAM}`;
export const DEBUG_POD_PREFIX = 'proxy-doctor-node-';

export type DebugPod = Pod & { spec: { activeDeadlineSeconds?: number } };

/** The same wherever process ids mean the same. It is a hash, so that the host's name stays out of the cluster. */
function machineId(): string {
  const hash = createHash('sha256').update(hostname());
  try {
    hash.update(readFileSync('/proc/sys/kernel/random/boot_id')).update(readlinkSync('/proc/self/ns/pid'));
  } catch {
    // Only Linux has several sets of process ids under one host name.
  }
  return hash.digest('hex').slice(0, 16);
}

export function ownerMarks(): { labels: Labels; annotations: Labels } {
  return { labels: { [MANAGED_BY]: PROGRAM }, annotations: { [OWNER]: `${machineId()}/${process.pid}` } };
}

/** The label alone is not enough: it may be put on the pod that runs this program. */
export function isDebugPod({ metadata }: Pod): boolean {
  return metadata.labels?.[MANAGED_BY] === PROGRAM && metadata.annotations?.[OWNER] !== undefined;
}

function isAlive(pid: number): boolean {
  try {
    process.kill(pid, 0);
    return true;
  } catch (error) {
    return (error as { code?: string }).code === 'EPERM';
  }
}

/** `unknown` is a pod that still runs and was started from another machine. */
export function ownerState({ metadata, spec, status }: DebugPod, now: number): 'alive' | 'gone' | 'unknown' {
  const deadline = Date.parse(metadata.creationTimestamp ?? '') + (spec.activeDeadlineSeconds ?? 0) * 1000;
  if (status?.reason === 'DeadlineExceeded' || now > deadline + CLOCK_MARGIN_MS) return 'gone';
  const [machine, pid] = metadata.annotations?.[OWNER]?.split('/') ?? [];
  if (machine !== machineId() || !(Number(pid) > 0)) return 'unknown';
  return isAlive(Number(pid)) ? 'alive' : 'gone';
}
