import { DoctorError } from '../../errors.ts';
import { listed, sortedUnique } from '../../util.ts';
import type { RawReading, Source } from '../types.ts';
import { readInput } from './disk.ts';
import { type EvidenceFile, fileOfBytes, type Input, LIMITS, type Limits } from './files.ts';
import { ObjectCollector } from './objects.ts';
import { FileSorter, outputOf } from './sort.ts';

export interface LoadOptions {
  /** The node that dumps outside a `nodes/NAME` folder came from. */
  node?: string | undefined;
  /** What the path `-` reads. */
  stdin?: AsyncIterable<Buffer>;
  limits?: Partial<Limits>;
}

function readingOfFiles(node: string, files: EvidenceFile[], limits: Limits): RawReading {
  const reading: RawReading = { node, outputs: [], gaps: {}, notes: [] };
  for (const file of files) {
    const output = outputOf(file, limits);
    if (output) reading.outputs.push(output);
    else reading.notes.push(`${file.name} is not text, and is ignored.`);
  }
  return reading;
}

function sourceOf(inputs: Input[], node: string | undefined, limits: Limits, notes: string[]): Source {
  const objects = new ObjectCollector();
  const sorter = new FileSorter(objects, limits);
  for (const input of inputs) sorter.add(input);
  const record = objects.record(notes);
  sorter.assignLoose(record.listed, node);
  notes.push(...sorter.notes());
  if (sorter.byNode.size === 0 && Object.values(record.listed).every((ofKind) => ofKind.length === 0)) {
    const message = `Found no API objects and no node's dumps in ${listed(inputs.map(({ name }) => name))}`;
    throw new DoctorError('bad-input', message, notes.join(' ') || undefined);
  }
  const unread = new Map(sorter.byNode);
  return {
    savedNodes: sortedUnique(unread.keys()),
    notes,
    cluster: async () => record,
    nextLook: async () => undefined,
    nextReading: async (name) => {
      const files = unread.get(name);
      unread.delete(name);
      return files && readingOfFiles(name, files, limits);
    },
    release: async () => {},
    close: async () => {},
  };
}

/** Merges folders, archives and single files into one source. A node's files are read only when it is asked for. */
export async function loadEvidence(paths: readonly string[], options: LoadOptions = {}): Promise<Source> {
  const limits = { ...LIMITS, ...options.limits };
  const links: string[] = [];
  const inputs: Input[] = [];
  for (const path of new Set(paths)) inputs.push(await readInput(path, options.stdin ?? process.stdin, limits, links));
  const notes = links.length > 0 ? [`Links and special files are not followed: ${listed(links)}.`] : [];
  return sourceOf(inputs, options.node, limits, notes);
}

/** The same for files in memory, by their paths within an evidence folder. */
export function sourceFromFiles(files: Record<string, string>, options: Pick<LoadOptions, 'node'> = {}): Source {
  const all = Object.entries(files).map(([path, text]) => fileOfBytes(path, path.split('/'), Buffer.from(text)));
  return sourceOf([{ name: 'the given files', context: [], files: all }], options.node, LIMITS, []);
}
