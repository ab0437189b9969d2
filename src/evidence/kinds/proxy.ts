// What kube-proxy says of itself: its settings, metrics, health and log.
import { withoutCredentials } from '../../base/credentials.ts';
import type { PortProbe } from '../../model/evidence.ts';
import { CRI_PREFIX, JOURNAL_PREFIX } from '../detect/forms.ts';
import { parseJson, readJson, recordsIn } from '../detect/json.ts';
import { type DumpSection, pieceOf } from '../detect/section.ts';
import { isRecord } from '../objects/shape.ts';
import type { Names } from '../redact/names.ts';
import { redactSettings } from '../redact/settings.ts';
import { firstGap, gapIfEmpty, type KindDefinition } from './definition.ts';

const linesOf = (text: string | undefined): string[] => (text ? [text.trimEnd()] : []);

/** The text as we fetched it ourselves. Even an empty one is then whole. */
function verbatimText(sections: DumpSection[]): string | undefined {
  return sections[0]?.form === 'verbatim' ? sections.map(({ lines }) => lines.join('\n')).join('') : undefined;
}

export const configz: KindDefinition = {
  command: 'curl 127.0.0.1:10249/configz',
  extension: 'json',
  verbatim: true,
  merge(state, sections) {
    state.configz = verbatimText(sections);
    if (state.configz !== undefined) return undefined;
    const pieces = sections
      .filter(({ form }) => form === 'json')
      .map((section) => pieceOf(section, parseJson(section.lines)));
    const whole = pieces.find(({ value }) => value);
    if (whole) state.configz = `${whole.section.lines.join('\n')}\n`;
    const broken = whole ? undefined : firstGap(pieces);
    // No check lists this gap, since the settings are then found elsewhere or inferred.
    if (broken) state.notes.push(`kube-proxy's /configz is ignored. ${broken.reason}`);
    return whole ? undefined : (broken ?? gapIfEmpty(0, sections));
  },
  reprint: (state) => linesOf(state.configz),
  redact(state, safe, { names }) {
    safe.configz = state.configz && redactSettings(state.configz, names);
  },
};

const KEPT_METRIC =
  /^(kubeproxy_\w+|kubernetes_build_info|process_start_time_seconds|rest_client_requests_total)(?:\{(.*)\})? ([-+.\de]+|NaN)$/;

function redactLabel(key: string, value: string, names: Names): string {
  if (key === 'git_version') return names.version(value);
  if (/^(le|code|major|minor)$/.test(key) && /^([-+.\de]+|\+Inf)$/.test(value)) return value;
  return key === 'host' ? names.name(value) : names.term(value);
}

function redactMetrics(text: string, names: Names): string {
  const lines = text.split('\n').flatMap((line) => {
    const [, name, labels, value] = KEPT_METRIC.exec(line.trimEnd()) ?? [];
    if (!name || !names.isTerm(name)) return [];
    const pairs = [...(labels ?? '').matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(
      ([, key = '', text = '']) => `${names.term(key)}="${redactLabel(key, text, names)}"`,
    );
    return `${name}${labels === undefined ? '' : `{${pairs.join(',')}}`} ${value}`;
  });
  return lines.join('\n');
}

export const metrics: KindDefinition = {
  command: 'curl 127.0.0.1:10249/metrics',
  extension: 'txt',
  verbatim: true,
  merge(state, sections) {
    state.metrics = verbatimText(sections);
    if (state.metrics !== undefined) return undefined;
    const lines = sections.flatMap((section) => section.lines);
    state.metrics = lines.map((line) => `${line}\n`).join('');
    return gapIfEmpty(lines.length, sections);
  },
  reprint: (state) => linesOf(state.metrics),
  redact(state, safe, { names }) {
    safe.metrics = state.metrics && redactMetrics(state.metrics, names);
  },
};

function isProbe(value: Record<string, unknown>): value is Record<string, unknown> & PortProbe {
  const { port, path, result } = value;
  const answered = isRecord(result) && typeof result.status === 'number' && typeof result.body === 'string';
  return (
    typeof port === 'number' && typeof path === 'string' && (answered || result === 'refused' || result === 'hung')
  );
}

/** `2026-12-25T08:00:00Z`, or Go's `2026-12-25 08:00:00.1 +0000 UTC m=+1.2`. */
const TIME = /^"\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[+-][\d:]+| [+-]\d{4} [A-Z]{3,4}( m=[-+.\d]+)?)"$/;

/** A port that is not kube-proxy's may answer with anything. */
function redactProbe({ port, path, result }: PortProbe, names: Names): PortProbe {
  if (typeof result !== 'object') return { port, path: names.term(path), result };
  const isOurs = /"(localEndpoints|lastUpdated)"/.test(result.body) && 'value' in readJson(result.body);
  const body = (isOurs ? result.body : '').replace(/("(?:[^"\\]|\\.)*")(\s*:)?/g, (_, text: string, colon?: string) => {
    if (colon) return names.term(text) + colon;
    return TIME.test(text) ? text : JSON.stringify(names.name(JSON.parse(text)));
  });
  return { port, path: names.term(path), result: { status: result.status, body } };
}

export function portProbes(field: 'healthz' | 'healthChecks'): KindDefinition {
  return {
    command: 'kubectl proxy-doctor capture',
    extension: 'json',
    merge(state, sections) {
      const pieces = sections.map((section) => pieceOf(section, parseJson(section.lines)));
      state[field] = pieces.flatMap(({ value }) => recordsIn(value).filter(isProbe));
      return firstGap(pieces);
    },
    reprint: (state) => (state[field].length > 0 ? [JSON.stringify(state[field])] : []),
    redact(state, safe, { names }) {
      safe[field] = state[field].map((probe) => redactProbe(probe, names));
    },
  };
}

/** Without what the container runtime wraps around each line. */
function logLine(line: string): string {
  const wrapped = line.startsWith('{"log":') ? readJson(line) : undefined;
  if (wrapped && 'value' in wrapped && isRecord(wrapped.value)) return String(wrapped.value.log).trimEnd();
  return line.replace(JOURNAL_PREFIX.test(line) ? JOURNAL_PREFIX : CRI_PREFIX, '');
}

/** A journal has systemd's lines too, and perhaps those of every other program. */
function logLines(lines: readonly string[]): string[] {
  const programOf = (line: string): string | undefined => JOURNAL_PREFIX.exec(line)?.[1];
  const hasOwnUnit = lines.some((line) => programOf(line) === 'kube-proxy');
  const isOwn = (program = 'kube-proxy'): boolean => (hasOwnUnit ? program === 'kube-proxy' : program !== 'systemd');
  return lines.filter((line) => isOwn(programOf(line))).map(logLine);
}

export function log(field: 'proxyLog' | 'previousProxyLog', command: string): KindDefinition {
  return {
    command,
    extension: 'txt',
    verbatim: true,
    freeText: true,
    merge(state, sections) {
      state[field] = verbatimText(sections);
      if (state[field] !== undefined) return undefined;
      const lines = sections.flatMap((section) => (section.form === 'log' ? logLines(section.lines) : section.lines));
      if (lines.length > 0) state[field] = withoutCredentials(`${lines.join('\n')}\n`);
      return gapIfEmpty(lines.length, sections);
    },
    reprint: (state) => linesOf(state[field]),
    redact(state, safe, { prose }) {
      const text = state[field];
      safe[field] = text && prose(text);
    },
  };
}
