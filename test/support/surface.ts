// What a script can rely on, as flat lists of facts. A release's lists are saved in fixtures/promises.
import { readdirSync, readFileSync } from 'node:fs';
import { FINDING_CODES } from '../../src/analysis/catalogue/index.ts';
import { buildProgram } from '../../src/cli/program.ts';
import * as library from '../../src/index.ts';
import { fixture, ROOT } from './cli.ts';
import { runInProcess } from './command-line.ts';

function flags() {
  return buildProgram({}, () => {}).commands.flatMap((command) => [
    command.name(),
    ...command.options.flatMap(({ short, long, required, argChoices = [], defaultValue }) => {
      const flag = `${command.name()} ${long}`;
      return [
        `${flag}${required ? ' VALUE' : ''}`,
        ...(short ? [`${flag} is ${short}`] : []),
        ...(defaultValue === undefined ? [] : [`${flag} defaults to ${defaultValue}`]),
        ...argChoices.map((choice) => `${flag} takes ${choice}`),
      ];
    }),
  ]);
}

function fieldsOf(schema, path) {
  const { properties = {}, required = [], items, type, anyOf = [], oneOf = [] } = schema;
  return [
    ...(type ? [`${path}: ${type}`] : []),
    ...[...(schema.enum ?? []), ...('const' in schema ? [schema.const] : [])].map((value) => `${path} = ${value}`),
    ...required.map((name) => `${path}.${name} is always there`),
    ...Object.entries(properties).flatMap(([name, field]) => fieldsOf(field, `${path}.${name}`)),
    ...(items ? fieldsOf(items, `${path}[]`) : []),
    ...[...anyOf, ...oneOf].flatMap((choice) => fieldsOf(choice, path)),
  ];
}

function jsonFields() {
  return readdirSync(`${ROOT}schema`).flatMap((name) =>
    fieldsOf(JSON.parse(readFileSync(`${ROOT}schema/${name}`, 'utf8')), name.split('.')[0]),
  );
}

function exported() {
  const types = readFileSync(`${ROOT}src/index.ts`, 'utf8')
    .match(/^export (?:type )?\{[^}]*\}|^export type \w+/gm)
    .flatMap((statement) => statement.match(/\b[A-Z]\w+(?! as)\b/g));
  return [...Object.keys(library), ...types];
}

export const SURFACES = { flags, jsonFields, exported, codes: () => FINDING_CODES };

/** The exit code, and each finding's ids. `input` is a path below fixtures. */
export async function findingIds(input, ...args) {
  const { exitCode, stdout } = await runInProcess([...args, '--from', fixture(input), '-o', 'json']);
  const { findings = [] } = JSON.parse(stdout);
  return { exitCode, findings: findings.map(({ code, id, causeId }) => `${code} ${id} ${causeId}`) };
}
