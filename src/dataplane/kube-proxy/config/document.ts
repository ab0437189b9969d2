// A KubeProxyConfiguration file, and the three shapes of /configz. They differ in case and in where a few fields sit.
import { type ErrorCode, parseAllDocuments } from 'yaml';
import { parseGoDuration } from '../../../base/duration.ts';
import { parseDetectLocalMode, parseMode, type Settings, splitList } from './config.ts';

type Fields = Record<string, unknown>;

const CONFIGZ_KEY = 'kubeproxy.config.k8s.io';
const KIND = 'KubeProxyConfiguration';
const IDENTIFYING_FIELDS = [
  'mode',
  'clusterCIDR',
  'iptables',
  'ipvs',
  'nftables',
  'detectLocalMode',
  'nodePortAddresses',
];

const YAML_CAUSES: Partial<Record<ErrorCode, string>> = {
  BAD_INDENT: 'the indentation is wrong, or a bracket is not closed',
  BLOCK_AS_IMPLICIT_KEY: 'the indentation is wrong, or a value with a colon needs quotes',
  MULTILINE_IMPLICIT_KEY: 'a key has no colon after it',
  MISSING_CHAR: 'a closing quote, a colon or a space is missing',
  TAB_AS_INDENT: 'it is indented with a tab, and YAML allows only spaces',
};

function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function at(value: unknown, ...path: string[]): unknown {
  return path.reduce(
    (inner, name) =>
      isFields(inner)
        ? Object.entries(inner).find(([key]) => key.toLowerCase() === name.toLowerCase())?.[1]
        : undefined,
    value,
  );
}

const asText = (value: unknown): string | undefined => (typeof value === 'string' && value ? value : undefined);
const asBoolean = (value: unknown): boolean | undefined => (typeof value === 'boolean' ? value : undefined);
const asNumber = (value: unknown): number | undefined => (typeof value === 'number' ? value : undefined);

function asList(value: unknown): string[] | undefined {
  if (Array.isArray(value)) return splitList(value.join(','));
  return typeof value === 'string' ? splitList(value) : undefined;
}

/** Zero stands for the default. */
function asPeriod(value: unknown): number | undefined {
  return parseGoDuration(asText(value) ?? '') || undefined;
}

function asGates(value: unknown): Record<string, boolean> {
  return Object.fromEntries(Object.entries(isFields(value) ? value : {}).map(([name, on]) => [name, on === true]));
}

function settingsOf(fields: Fields): Settings {
  const mode = parseMode(asText(at(fields, 'mode')));
  const own = at(fields, mode ?? 'iptables');
  const marking = at(fields, mode === 'nftables' ? 'nftables' : 'iptables');
  return {
    mode,
    hostnameOverride: asText(at(fields, 'hostnameOverride')),
    bindAddress: asText(at(fields, 'bindAddress')),
    clusterCidrs: asList(at(fields, 'detectLocal', 'clusterCIDRs') ?? at(fields, 'clusterCIDR')),
    detectLocalMode: parseDetectLocalMode(asText(at(fields, 'detectLocalMode'))),
    bridgeInterface: asText(at(fields, 'detectLocal', 'bridgeInterface')),
    interfaceNamePrefix: asText(at(fields, 'detectLocal', 'interfaceNamePrefix')),
    masqueradeAll: asBoolean(at(fields, 'linux', 'masqueradeAll') ?? at(marking, 'masqueradeAll')),
    masqueradeBit: asNumber(at(marking, 'masqueradeBit')),
    localhostNodePorts: asBoolean(at(fields, 'iptables', 'localhostNodePorts')),
    nodePortAddresses: asList(at(fields, 'nodePortAddresses')),
    featureGates: asGates(at(fields, 'featureGates')),
    ipvsScheduler: asText(at(fields, 'ipvs', 'scheduler')),
    ipvsExcludeCidrs: asList(at(fields, 'ipvs', 'excludeCIDRs')),
    strictArp: asBoolean(at(fields, 'ipvs', 'strictARP')),
    syncPeriodMs: asPeriod(at(fields, 'syncPeriod') ?? at(own, 'syncPeriod')),
    minSyncPeriodMs: asPeriod(at(fields, 'minSyncPeriod') ?? at(own, 'minSyncPeriod')),
    metricsBindAddress: asText(at(fields, 'metricsBindAddress')),
    healthzBindAddress: asText(at(fields, 'healthzBindAddress')),
  };
}

function documentsOf(text: string): unknown[] {
  try {
    if (text.trimStart().startsWith('{')) return [JSON.parse(text)];
  } catch {
    // YAML may start with a brace too.
  }
  try {
    const documents = parseAllDocuments(text, { uniqueKeys: false, logLevel: 'silent' });
    return documents.filter((document) => document.errors.length === 0).map((document) => document.toJS());
  } catch {
    return [];
  }
}

function configurationIn(document: unknown): Fields | undefined {
  if (!isFields(document)) return undefined;
  const wrapped = document[CONFIGZ_KEY];
  if (isFields(wrapped)) return wrapped;
  if (document.kind === 'ConfigMap' && isFields(document.data)) {
    return Object.values(document.data).map(String).flatMap(documentsOf).map(configurationIn).find(Boolean);
  }
  if (document.kind !== undefined) return document.kind === KIND ? document : undefined;
  return IDENTIFYING_FIELDS.some((name) => at(document, name) !== undefined) ? document : undefined;
}

/** Also finds it inside a ConfigMap or among kubeadm's other documents. Undefined when the text holds none. */
export function parseConfigDocument(text: string): Settings | undefined {
  const fields = documentsOf(text).map(configurationIn).find(Boolean);
  return fields && settingsOf(fields);
}

/** Where and why the text is not valid YAML, which JSON is too. It quotes nothing: the file may hold a credential. */
export function syntaxErrorIn(text: string): string | undefined {
  const documents = parseAllDocuments(text, { uniqueKeys: false, logLevel: 'silent' });
  const [error] = documents.flatMap(({ errors }) => errors);
  if (error)
    return `line ${error.linePos?.[0].line}: ${YAML_CAUSES[error.code] ?? error.code.toLowerCase().replaceAll('_', ' ')}`;
  const embedded = documentsOf(text).flatMap((document) =>
    isFields(document) && document.kind === 'ConfigMap' && isFields(document.data) ? Object.entries(document.data) : [],
  );
  const [key, inner] = embedded.find(([, value]) => String(value).includes(KIND)) ?? [];
  const problem = key && syntaxErrorIn(String(inner));
  return problem ? `in ${key}, ${problem}` : undefined;
}

const TYPED_FIELDS = {
  masqueradeBit: 'number',
  masqueradeAll: 'boolean',
  localhostNodePorts: 'boolean',
  strictARP: 'boolean',
};

/** Finds a value that kube-proxy would refuse, and that our parser would silently replace with the default. */
export function badValueIn(text: string): string | undefined {
  const fields = documentsOf(text).map(configurationIn).find(Boolean);
  if (!parseMode(asText(at(fields, 'mode')))) return 'mode should be iptables, ipvs or nftables';
  for (const section of ['iptables', 'ipvs', 'nftables', 'linux']) {
    for (const [name, type] of Object.entries(TYPED_FIELDS)) {
      const value = at(fields, section, name) ?? undefined;
      if (value === undefined || typeof value === type) continue;
      return `${section}.${name} should be ${type === 'number' ? 'a number' : 'true or false'}, without quotes`;
    }
  }
  return undefined;
}
