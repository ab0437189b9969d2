// docs/reference.md, from the commands' own definitions.
import type { Command, Option } from 'commander';
import { groupBy } from '../src/base/util.ts';
import { SUBCOMMANDS } from '../src/cli/program.ts';

const INTRODUCTION = `# Commands and flags

<!-- Written by \`npm run docs\`. Edit the commands in src/cli/, not this page. -->

Every command is \`kubectl proxy-doctor COMMAND\`, and takes \`--help\`. [Scripting](scripting.md) has the exit codes.`;

const cell = (text: string): string => text.replaceAll('|', '\\|');
const prose = (text: string): string => text.replace(/(?<=^|[ (])--[a-z-]+/g, '`$&`').replace(/[<*[]/g, '\\$&');
const titleOf = (heading: string): string => heading.replace(/:$/, '');
const linkTo = (title: string): string =>
  `[${title}](#${title
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-')})`;

function table(headings: string[], rows: string[][]): string {
  return [headings, headings.map(() => '---'), ...rows].map((row) => `| ${row.map(cell).join(' | ')} |`).join('\n');
}

function meaningOf({
  description,
  argChoices,
  defaultValue,
}: Pick<Option, 'description' | 'argChoices' | 'defaultValue'>): string {
  const choices = argChoices?.map((choice) => `\`${choice}\``).join(', ');
  const fallback = typeof defaultValue === 'string' ? ` (default: \`${defaultValue}\`)` : '';
  return prose(description) + (choices ? `: ${choices}` : '') + fallback;
}

const flagRows = (options: Option[]): string[][] => options.map((option) => [`\`${option.flags}\``, meaningOf(option)]);

function groupsOf(command: Command): [string, Option[]][] {
  const visible = command.options.filter(({ hidden }) => !hidden);
  return [...groupBy(visible, ({ helpGroupHeading = '' }) => titleOf(helpGroupHeading))];
}

export function referencePage(): string {
  const commands = SUBCOMMANDS.map(({ define, examples }) => ({ command: define(), examples }));
  // A group is described once, at the end, for the commands that have all of it just so.
  const shared = new Map<string, string>();
  for (const [title, same] of groupBy(
    commands.flatMap(({ command }) => groupsOf(command)),
    ([name]) => name,
  )) {
    const [first] = same;
    if (title !== '' && first && same.length > 1) shared.set(title, table(['Flag', 'Meaning'], flagRows(first[1])));
  }
  const isShared = ([title, options]: [string, Option[]]): boolean =>
    shared.get(title) === table(['Flag', 'Meaning'], flagRows(options));

  const sections = commands.flatMap(({ command, examples }) => {
    const groups = groupsOf(command);
    const rows = [
      ...command.registeredArguments.map((argument) => [`\`${argument.name()}\``, meaningOf(argument)]),
      ...groups.filter((group) => !isShared(group)).flatMap(([, options]) => flagRows(options)),
    ];
    const links = groups.filter(isShared).map(([title]) => linkTo(title));
    const shown = examples.map(([args, purpose]) => `# ${purpose}\nkubectl proxy-doctor ${args}`);
    return [
      `## ${command.name()}`,
      `\`kubectl proxy-doctor ${command.name()} ${command.usage()}\``,
      `${prose(command.description()).replace(/\.$/, '')}.`,
      ...(rows.length > 0 ? [table(['Argument or flag', 'Meaning'], rows)] : []),
      ...(links.length > 0 ? [`Shared flags: ${links.join('; ')}.`] : []),
      `\`\`\`sh\n${shown.join('\n')}\n\`\`\``,
    ];
  });
  const summaries = commands.map(({ command }) => [
    linkTo(command.name()),
    prose(command.summary() || command.description()),
  ]);
  return `${[
    INTRODUCTION,
    table(['Command', 'What it does'], summaries),
    ...sections,
    '## Shared flags',
    ...[...shared].flatMap(([title, flags]) => [`### ${title}`, flags]),
  ].join('\n\n')}\n`;
}
