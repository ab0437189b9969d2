// `npm run docs`: writes the pages that are generated from the source.
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { findingPages } from './findings.ts';
import { referencePage } from './reference.ts';
import { schemaFiles } from './schemas.ts';

await writeFile(new URL('../docs/reference.md', import.meta.url), referencePage());

for (const folder of ['docs/findings', 'schema'].map((path) => new URL(`../${path}`, import.meta.url))) {
  await rm(folder, { recursive: true, force: true });
  await mkdir(folder);
}
for (const [path, content] of Object.entries({ ...findingPages(), ...schemaFiles() })) {
  await writeFile(new URL(`../${path}`, import.meta.url), content);
}
