// What may come next on a command line, worked out from the commands' own definitions.
import type { Argument, Command, Option } from 'commander';
import { CATALOGUE, FINDING_CODES } from '../../analysis/catalogue/index.ts';
import { SYMPTOM_NAMES } from '../../analysis/catalogue/symptoms.ts';
import { AREAS } from '../../analysis/types.ts';

export interface Candidate {
  value: string;
  description?: string;
}

export type NameKind = 'services' | 'namespaces' | 'nodes' | 'pods' | 'contexts' | 'clusters' | 'users';

/** The flags typed so far, by long name. A flag without a value has an empty list. */
export type TypedFlags = Map<string, string[]>;

export type NameLookup = (kind: NameKind, flags: TypedFlags, typed: string) => Promise<string[]>;

/** `files` leaves it to the shell. */
export type Completion = Candidate[] | 'files';

const NAMES_BY_FLAG: Record<string, NameKind> = {
  '--namespace': 'namespaces',
  '--debug-namespace': 'namespaces',
  '--node': 'nodes',
  '--client': 'pods',
  '--context': 'contexts',
  '--cluster': 'clusters',
  '--user': 'users',
};

interface Position {
  command: Command;
  flags: TypedFlags;
  operands: string[];
  /** The option whose value is being typed. */
  pending?: Option;
}

/** As in kubectl, a subcommand's flags may also come before it. */
function optionsOf(command: Command): Option[] {
  return [...command.options, ...command.commands.flatMap(optionsOf)];
}

/** Splits `--node=a` and `-nshop` into the option and its value. */
function readFlag(command: Command, word: string): { option?: Option; value?: string } {
  const [, name, value] = /^(--[^=]+)(?:=(.*))?$/s.exec(word) ?? /^(-[^-])(?:=|(?=.)|$)(.*)$/s.exec(word) ?? [];
  const option = name ? optionsOf(command).find(({ long, short }) => name === long || name === short) : undefined;
  return { option, value: word === name ? undefined : value };
}

function positionAfter(program: Command, words: string[]): Position {
  const position: Position = { command: program, flags: new Map(), operands: [] };
  const record = ({ long = '' }: Option, values: string[]): void => {
    position.flags.set(long, [...(position.flags.get(long) ?? []), ...values]);
  };
  for (const word of words) {
    if (position.pending) {
      record(position.pending, [word]);
      position.pending = undefined;
    } else if (word.startsWith('-')) {
      const { option, value } = readFlag(position.command, word);
      if (option?.required && value === undefined) position.pending = option;
      else if (option) record(option, value === undefined ? [] : [value]);
    } else {
      const subcommand = position.command.commands.find((command) => command.name() === word);
      if (subcommand && position.operands.length === 0) position.command = subcommand;
      else position.operands.push(word);
    }
  }
  return position;
}

const plain = (values: readonly string[], prefix = ''): Candidate[] =>
  values.map((value) => ({ value: prefix + value }));
const codes = (): Candidate[] => FINDING_CODES.map((value) => ({ value, description: CATALOGUE[value].title }));

async function valuesOf(option: Option, typed: string, flags: TypedFlags, lookup: NameLookup): Promise<Completion> {
  if (option.argChoices) return plain(option.argChoices);
  const kind = NAMES_BY_FLAG[option.long ?? ''];
  const earlier = typed.slice(0, typed.lastIndexOf(',') + 1);
  if (kind) return plain(await lookup(kind, flags, typed), kind === 'nodes' ? earlier : '');
  if (option.long === '--only' || option.long === '--skip') {
    return [...plain(AREAS), ...codes()].map((candidate) => ({ ...candidate, value: earlier + candidate.value }));
  }
  return /<(path|file)/i.test(option.flags) ? 'files' : [];
}

async function operandsOf(
  argument: Argument,
  typed: string,
  flags: TypedFlags,
  lookup: NameLookup,
): Promise<Completion> {
  if (argument.argChoices) return plain(argument.argChoices);
  const name = argument.name().toLowerCase();
  if (name === 'code') return [...codes(), ...plain(SYMPTOM_NAMES.filter((each) => !each.includes(' ')))];
  if (name === 'path') return 'files';
  if (!name.startsWith('target')) return [];
  return plain(await lookup('services', flags, typed), /^(svc|services?)\//.exec(typed)?.[0]);
}

async function everythingAt(position: Position, typed: string, lookup: NameLookup): Promise<Completion> {
  const { command, flags, operands, pending } = position;
  if (pending) return valuesOf(pending, typed, flags, lookup);
  const help = command.createHelp();
  if (typed.startsWith('-')) {
    return [...command.options, { long: '--help', description: 'Show help' }].flatMap(({ long, description }) =>
      long ? { value: long, description } : [],
    );
  }
  if (command.commands.length > 0) {
    if (operands.length > 0 && operands.join() !== 'help') return [];
    return help
      .visibleCommands(command)
      .map((sub) => ({ value: sub.name(), description: help.subcommandDescription(sub) }));
  }
  const last = command.registeredArguments.at(-1);
  const argument = command.registeredArguments[operands.length] ?? (last?.variadic ? last : undefined);
  const completion = argument ? await operandsOf(argument, typed, flags, lookup) : [];
  return completion === 'files' ? completion : completion.filter(({ value }) => !operands.includes(value));
}

/** The last word is the one being typed. For `--flag=value` the candidates are values alone, as kubectl expects. */
export async function completeWords(program: Command, words: string[], lookup: NameLookup): Promise<Completion> {
  const [, flag, typed = ''] = /^(?:(--?[^=]+)=)?(.*)$/s.exec(words.at(-1) ?? '') ?? [];
  const position = positionAfter(program, flag ? [...words.slice(0, -1), flag] : words.slice(0, -1));
  if (flag && !position.pending) return [];
  const completion = await everythingAt(position, typed, lookup);
  return completion === 'files' ? completion : completion.filter(({ value }) => value.startsWith(typed));
}
