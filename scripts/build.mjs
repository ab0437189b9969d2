// Bundles the program into dist/cli.mjs and dist/chunks/, and the library into dist/index.mjs.
import { rm, writeFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { licencesOf } from './licences.mjs';

// ink imports its developer tools unconditionally; marking them external crashes at start.
const withoutDevtools = {
  name: 'without-devtools',
  setup(bundler) {
    bundler.onResolve({ filter: /^react-devtools-core$/ }, ({ path }) => ({ path, namespace: 'empty' }));
    bundler.onLoad({ filter: /.*/, namespace: 'empty' }, () => ({ contents: 'export default {}' }));
  },
};

const root = fileURLToPath(new URL('..', import.meta.url));
const options = {
  absWorkingDir: root,
  metafile: true,
  outdir: 'dist',
  outExtension: { '.js': '.mjs' },
  bundle: true,
  platform: 'node',
  format: 'esm',
  target: 'node20',
  // Names stay, for stack traces. Restoring them with keepNames would slow every closure down.
  minifyWhitespace: !process.argv.includes('--readable'),
  minifySyntax: true,
  define: { 'process.env.NODE_ENV': '"production"' },
  banner: {
    js: "import { createRequire as bundleRequire } from 'node:module'; const require = bundleRequire(import.meta.url);",
  },
  plugins: [withoutDevtools],
  logLevel: 'warning',
};

await rm(new URL('../dist/chunks', import.meta.url), { recursive: true, force: true });
const builds = await Promise.all([
  // In chunks, so that a command parses only what it uses.
  build({ ...options, entryPoints: { cli: 'src/main.ts' }, splitting: true, chunkNames: 'chunks/[hash]' }),
  build({ ...options, entryPoints: { index: 'src/index.ts' } }),
]);

const outputs = builds.flatMap(({ metafile }) => Object.values(metafile.outputs));
const licences = await licencesOf(outputs, root);
await writeFile(new URL('../dist/THIRD_PARTY_LICENSES', import.meta.url), licences);
