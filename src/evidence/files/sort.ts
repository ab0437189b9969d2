// Sorts saved files into API objects, each node's dumps, and the rest.
import { DoctorError } from '../../base/errors.ts';
import { groupBy, listed, pushTo } from '../../base/util.ts';
import type { ClusterObjects } from '../../model/evidence.ts';
import { KUBECTL_TABLE } from '../detect/clutter.ts';
import { dumpKindOfJson, readJson } from '../detect/json.ts';
import { splitOutput } from '../detect/split.ts';
import { type EvidenceFile, type Input, type Limits, outputOf, textOf } from './files.ts';
import { nodeNamedIn, nodeShownBy } from './node-name.ts';
import type { ObjectCollector } from './objects.ts';

/** A large file in which nothing is recognised this far is not read on. */
const SNIFF_BYTES = 256 * 1024;

/** In a sosreport these hold configuration, or other network namespaces' state, which look just like a node's dumps. */
const NOT_LIVE_STATE = /(^|\/)(etc|usr|lib|run|sys|boot|namespaces|sos_logs|sos_reports|proc\/(\d+|sys))\/|netns/;

/** What macOS adds to archives, and the later readings of a capture that has lost its manifest. */
const SKIPPED = /(^|\/)((\._[^/]*|\.DS_Store|history\/changes\.json)$|history\/readings\/)/;

/** A folder that holds one of these is a collector's bundle from one node. */
const BUNDLE_FOLDERS = new Set(['networking', 'sos_commands', 'systeminfo', 'host-collectors']);

/** NAME in `nodes/NAME/FILE`, also when the path that was given leads into that layout. */
function nodeFolderOf(file: EvidenceFile, { context }: Input): string | undefined {
  const at = file.parts.slice(0, 4).indexOf('nodes');
  if (at >= 0 && file.parts.length > at + 2) return file.parts[at + 1];
  const [folder, name] = [...context, ...file.parts].slice(-3);
  return folder === 'nodes' ? name : undefined;
}

const folderOf = ({ context }: Input, parts: string[]): string => [...context, ...parts].join('/');

export class FileSorter {
  readonly byNode = new Map<string, EvidenceFile[]>();
  readonly #loose: { file: EvidenceFile; input: Input; onlyLogs: boolean }[] = [];
  readonly #unrecognised: string[] = [];
  readonly #binary: string[] = [];
  readonly #tables: string[] = [];
  readonly #objects: ObjectCollector;
  readonly #limits: Limits;

  constructor(objects: ObjectCollector, limits: Limits) {
    this.#objects = objects;
    this.#limits = limits;
  }

  add(input: Input): void {
    const isSosreport = input.files.some(({ parts }) => parts.includes('sos_commands'));
    for (const file of input.files) {
      const path = file.parts.join('/');
      if (SKIPPED.test(path) || (isSosreport && NOT_LIVE_STATE.test(path))) continue;
      const node = isSosreport ? undefined : nodeFolderOf(file, input);
      if (node) pushTo(this.byNode, node, file);
      else this.#addLoose(file, input);
    }
  }

  #addLoose(file: EvidenceFile, input: Input): void {
    const head = textOf(file.read(SNIFF_BYTES));
    const inHead = head === undefined ? [] : splitOutput({ name: file.name, text: head }).sections;
    const output = inHead.length > 0 ? outputOf(file, this.#limits) : undefined;
    if (!output) {
      if (head === undefined) this.#binary.push(file.name);
      else (KUBECTL_TABLE.test(head) ? this.#tables : this.#unrecognised).push(file.name);
      return;
    }
    // The usual large file is one JSON list, which need not be taken apart line by line.
    const whole =
      inHead[0]?.form === 'json' && dumpKindOfJson(output.text) === 'objects' ? readJson(output.text) : undefined;
    if (whole && 'value' in whole) {
      if (!this.#objects.add(whole.value, file.name)) this.#unrecognised.push(file.name);
      return;
    }
    const sections = file.size > SNIFF_BYTES ? splitOutput(output).sections : inHead;
    const ofNode = sections.filter(({ dumpKind }) => dumpKind !== 'objects');
    const useful = sections.filter((section) => section.dumpKind === 'objects' && this.#objects.addSection(section));
    if (ofNode.length > 0)
      this.#loose.push({ file, input, onlyLogs: ofNode.every(({ dumpKind }) => dumpKind.startsWith('proxy-log')) });
    else if (useful.length === 0) this.#unrecognised.push(file.name);
  }

  /** Gives each loose dump to a node. `chosen` is the node that the user named. */
  assignLoose({ Node: nodes, Pod: pods }: ClusterObjects, chosen: string | undefined): void {
    const proxyPods = pods.filter(({ metadata }) => metadata.name.includes('kube-proxy'));
    const nodeOfLog = (file: EvidenceFile): string | undefined =>
      proxyPods.find(({ metadata }) => file.parts.some((part) => part.split(/[_.]/).includes(metadata.name)))?.spec
        .nodeName;
    const unnamed = this.#loose.filter(({ file, onlyLogs }) => {
      const node = (onlyLogs ? nodeOfLog(file) : undefined) ?? nodeNamedIn(file.parts, nodes);
      if (node) pushTo(this.byNode, node, file);
      return !node;
    });
    // Files belong together when they lie in one bundle, else in one folder.
    const bundles = new Set(
      unnamed.flatMap(({ file, input }) => {
        const at = file.parts.findIndex((part) => BUNDLE_FOLDERS.has(part));
        return at < 0 ? [] : folderOf(input, file.parts.slice(0, at));
      }),
    );
    const groups = groupBy(unnamed, ({ file, input }) => {
      const folders = file.parts.map((_, depth) => folderOf(input, file.parts.slice(0, depth)));
      return folders.findLast((folder) => bundles.has(folder)) ?? folders.at(-1);
    });
    for (const group of groups.values()) {
      const files = group.map(({ file }) => file);
      const shown = (): string | undefined =>
        nodeNamedIn(group[0]?.input.context.slice(-1) ?? [], nodes) ??
        nodeShownBy(
          files.flatMap((file) => outputOf(file, this.#limits) ?? []),
          nodes,
        );
      const node = groups.size === 1 ? (chosen ?? shown()) : (shown() ?? chosen);
      for (const file of files) {
        if (node) pushTo(this.byNode, node, file);
        else if (group.every(({ onlyLogs }) => onlyLogs)) this.#unrecognised.push(file.name);
        else {
          const message = `Nothing says which node ${listed(files.map(({ name }) => name))} came from`;
          throw new DoctorError('usage', message, 'Name it with one --node NAME, or put the files in nodes/NAME/.');
        }
      }
    }
  }

  notes(): string[] {
    const notes: string[] = [];
    if (this.#unrecognised.length > 0) notes.push(`Not recognised, and ignored: ${listed(this.#unrecognised, 10)}.`);
    if (this.#binary.length > 0)
      notes.push(`Not UTF-8 text, or UTF-16 with a byte order mark, and ignored: ${listed(this.#binary, 10)}.`);
    if (this.#tables.length > 0) {
      notes.push(
        `kubectl's tables and descriptions leave out what the checks need; save with -o json. Ignored: ${listed(this.#tables, 10)}.`,
      );
    }
    return notes;
  }
}
