// Finds the read-only finding that explains a probe failure. The probe then confirms it, and adds no finding of its
// own.
import type { Family } from '../../base/net/address.ts';
import type { ProbedBackend, ProbedService } from '../../model/probes.ts';
import { isAboutNodes } from '../catalogue/index.ts';
import type { Observation } from '../types.ts';
import type { ProbeContext, ProbeFault } from './types.ts';

const ROUTING = /^path-(?!.*(mtu|hairpin|no-reply|removed-backend))|^host-forwarding-off$/;
const FIREWALL = /^rules-.*drop|^conntrack-table-full$/;
const TRANSLATION =
  /^rules-(?!health-check|host-port|store-unread|affinity|shares)|^host-|^conntrack-(table-full|ipvs)|^path-hairpin|^service-(selector|target-port|no-local|not-proxied|port-merged|external-ip)|^endpoints-(none|workload|not-mirrored|family|port|slice|orphaned)|^dns-(no-endpoints|local-cache|resolver-no-service)/;
const APPLICATION = /^backend-|^endpoints-(slice-stale|orphaned-slice|port-mismatch|ready-stuck|duplicate-address)$/;

/** The codes that can cause each symptom, the more exact first. */
const CAUSES = {
  blocked: [ROUTING, FIREWALL],
  lossy: [/^conntrack-table-full$/],
  'large-lost': [/^path-.*mtu/],
  'client-node': [FIREWALL, ROUTING],
  between: [FIREWALL, ROUTING],
  'backend-node': [FIREWALL, ROUTING, /^backend-loopback-only$/],
  backend: [APPLICATION],
  service: [TRANSLATION, ROUTING],
  name: [/^dns-(name-not-found|resolver-)/],
};

export type ProbeSymptom = keyof typeof CAUSES;

interface Scene {
  nodes: string[];
  services: string[];
  family: Family;
  service?: ProbedService;
  backend?: ProbedBackend;
}

function concerns(found: Observation, symptom: ProbeSymptom, { nodes, services, family, service }: Scene): boolean {
  const { code, cause, ports = [], nodes: where = [] } = found;
  if (where.length > 0 && nodes.length > 0 && !where.some((node) => nodes.includes(node))) return false;
  if (cause.includes(family === 'IPv4' ? 'IPv6' : 'IPv4') && !cause.includes(family)) return false;
  if (
    ports.length > 0 &&
    !ports.some((port) => port.family === family && (service?.portName ?? port.name) === port.name)
  )
    return false;
  if (found.services.length === 0 || isAboutNodes(code)) return true;
  // All Services share the path between two nodes, so a `path-` finding for any Service may explain its failure.
  const isAboutLink = services.length === 0 && symptom !== 'service' && code.startsWith('path-');
  return isAboutLink || found.services.some((each) => services.includes(each));
}

/** A warning counts only if it means that a read-only check was unsure. An unrelated one must not hide an outage. */
function mayBreak({ code, severity }: Observation, symptom: ProbeSymptom, { service }: Scene): boolean {
  if (service?.backendCount === 0 && /^(service|endpoints)-/.test(code)) return true;
  if (code === 'rules-may-drop') return symptom !== 'blocked';
  return severity === 'error' || (severity === 'warning' && /^(path|backend|dns)-/.test(code));
}

export function explanationOf({ read }: ProbeContext, symptom: ProbeSymptom, scene: Scene): Observation | undefined {
  const candidates = read.filter((found) => mayBreak(found, symptom, scene) && concerns(found, symptom, scene));
  const causes = CAUSES[symptom].flatMap((codes) => candidates.filter(({ code }) => codes.test(code)));
  return causes.find(({ severity }) => severity === 'error') ?? causes[0];
}

/** `path-no-reply` is only a symptom. A probe's finding says more, and the unanswered connections may be the probes. */
export function isSuperseded(
  { code, services, evidence }: Observation,
  faults: ProbeFault[],
  probeAddresses: string[],
): boolean {
  if (code !== 'path-no-reply') return false;
  const isNarrowed = faults.some(({ ways }) =>
    ways.some((way) => 'service' in way && services.includes(way.service.service ?? '')),
  );
  return isNarrowed || evidence.every((flow) => probeAddresses.some((ip) => flow.includes(`src=${ip} `)));
}
