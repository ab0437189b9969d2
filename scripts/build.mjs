// Bundles the program into dist/cli.mjs, and the library into dist/index.mjs.
import { writeFile } from 'node:fs/promises';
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

const { metafile } = await build({
  absWorkingDir: fileURLToPath(new URL('..', import.meta.url)),
  metafile: true,
  entryPoints: { cli: 'src/main.ts', index: 'src/index.ts' },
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
});

const licences = await licencesOf(metafile, fileURLToPath(new URL('..', import.meta.url)));
await writeFile(new URL('../dist/THIRD_PARTY_LICENSES', import.meta.url), licences);
