// npm runs this after `npm ci`, before `npm pack`, and when it installs from a git URL.
import { execSync } from 'node:child_process';
import { existsSync } from 'node:fs';

// For `npm install -g GIT_URL`, npm leaves the clone without the packages that the build needs.
if (!existsSync(new URL('../node_modules/esbuild', import.meta.url))) {
  execSync('npm ci --global=false --include=dev --ignore-scripts --no-audit --no-fund', { stdio: ['ignore', 2, 2] });
}
await import('./build.mjs');
execSync('npm run --silent build:types', { stdio: ['ignore', 2, 2] });
