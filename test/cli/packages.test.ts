// The ways to install that docs/install.md gives, each into a folder outside the checkout.
import { cp, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import manifest from '../../package.json' with { type: 'json' };
import { withoutSignature } from '../../scripts/release/mach-o.ts';
import { TARGETS } from '../../scripts/release/targets.ts';
import { PROGRAM, ROOT } from '../support/cli.ts';
import { endpointSlice, service } from '../support/lab/objects.ts';
import { hostRelease } from '../support/release.ts';
import { parseOutput } from '../support/schema.ts';

const SLOW = 600_000;
const DEMO = ['diagnose', '--demo', '-o', 'json'];
let scratch = '';

beforeAll(async () => {
  scratch = await mkdtemp(join(tmpdir(), 'install-'));
});
afterAll(() => rm(scratch, { recursive: true, force: true }));

async function expectDemoToRun(program, options = {}) {
  const { exitCode, stdout, stderr } = await execa(program, DEMO, { cwd: scratch, reject: false, ...options });
  expect({ exitCode, stderr }).toEqual({ exitCode: 1, stderr: '' });
  expect(parseOutput(DEMO, stdout).findings.map(({ code }) => code)).toContain('conntrack-stale-udp');
}

/** `npm test` sets variables that would point a second npm back at the checkout. */
function npm(args, cwd) {
  const env = { npm_config_local_prefix: undefined, npm_config_prefix: undefined, npm_config_prefer_offline: 'true' };
  return execa('npm', [...args, '--no-audit', '--no-fund'], { cwd, env });
}

describe('npm', () => {
  it('installs the packed tarball', { timeout: SLOW }, async () => {
    // Packing a copy leaves dist/ alone while other tests run it.
    const copy = join(scratch, 'copy');
    for (const path of [...manifest.files, 'LICENSE']) await cp(ROOT + path, join(copy, path), { recursive: true });
    await cp(`${ROOT}package.json`, join(copy, 'package.json'));
    await npm(['pkg', 'delete', 'scripts.prepare'], copy);
    const tarball = (await npm(['pack', '--silent'], copy)).stdout;
    await npm(['install', '-g', '--prefix', join(scratch, 'packed'), join(copy, tarball)], scratch);
    await expectDemoToRun(join(scratch, 'packed/bin/kubectl-proxy_doctor'));
  });

  it('installs from a git URL, building on the way', { timeout: SLOW }, async () => {
    // A repository of the files as they are now, committed or not.
    const repository = join(scratch, 'repository.git');
    const env = { GIT_DIR: repository, GIT_WORK_TREE: ROOT, GIT_INDEX_FILE: join(scratch, 'index') };
    await execa('git', ['init', '-q', '--bare', repository]);
    await execa('git', ['add', '-A', '--', '.', ':!test', ':!docs'], { cwd: ROOT, env });
    await execa('git', ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid', 'commit', '-qm', 'Test'], {
      cwd: ROOT,
      env,
    });
    await npm(
      ['install', '-g', '--install-links', '--prefix', join(scratch, 'cloned'), `git+file://${repository}`],
      scratch,
    );
    await expectDemoToRun(join(scratch, 'cloned/bin/kubectl-proxy_doctor'));
  });
});

describe('the release', () => {
  it('runs with no Node, and ignores settings for Bun in the current folder', { timeout: SLOW }, async () => {
    const { executable, folder } = await hostRelease();
    await execa('sh', ['-c', `echo 'preload = ["./loud.js"]' > bunfig.toml; echo 'console.error("ran")' > loud.js`], {
      cwd: scratch,
    });
    await expectDemoToRun(executable, { extendEnv: false, env: { PATH: '/nowhere' } });
    expect((await execa('shasum', ['-a', '256', '-c', 'checksums.txt'], { cwd: folder })).stdout).toMatch(
      /tar\.gz: OK$/,
    );
    const licences = await readFile(join(folder, 'THIRD_PARTY_LICENSES'), 'utf8');
    for (const name of ['Bun', '@kubernetes/client-node', 'commander', 'ink'])
      expect(licences).toMatch(new RegExp(`${name} \\d`));
  });

  it('gives a slow reader all of a large output', { timeout: SLOW }, async () => {
    const { executable } = await hostRelease();
    const names = Array.from({ length: 1500 }, (_, index) => `shop/service-${index}`);
    const items = names.flatMap((name) => [service(name), endpointSlice(name, ['10.244.1.9', '10.244.1.10'])]);
    await writeFile(join(scratch, 'many.json'), JSON.stringify({ kind: 'List', items }));
    for (const program of [executable, PROGRAM]) {
      // The reader takes one byte, so that the program has begun to write, and then lets the pipe stay full.
      const script = '"$0" endpoints --from many.json -o json | { dd bs=1 count=1 status=none; sleep 1; cat; }';
      const { stdout } = await execa('sh', ['-c', script, program], { cwd: scratch });
      expect(stdout.length).toBeGreaterThan(500_000);
      expect(JSON.parse(stdout).scope.serviceCount).toBe(names.length);
    }
  });

  it("has a manifest of every target, within krew's guidelines", async () => {
    const { metadata, spec } = parse(await readFile(`${ROOT}krew-manifest.yaml`, 'utf8'));
    expect(metadata.name).toBe('proxy-doctor');
    expect(spec.version).toBe(`v${manifest.version}`);
    expect(spec.shortDescription).toMatch(/^[A-Z].{0,48}[^.]$/);
    expect(`${spec.description}${spec.caveats}`).not.toMatch(/.{81}/);
    expect(spec.platforms.map(({ selector }) => selector.matchLabels)).toEqual(TARGETS);
    const address = manifest.config.downloadUrl.replace('{version}', manifest.version);
    expect(spec.platforms.filter(({ uri }) => !uri.startsWith(`${address}/`))).toEqual([]);
  });

  it('takes the signature, and nothing else, from the load commands of a Mach-O file', () => {
    const file = (...words) => Buffer.from(new Uint32Array(words).buffer);
    const signed = file(0xfeedfacf, 0, 0, 0, 3, 32, 0, 0, 0x19, 8, 0x1d, 16, 7, 7, 0x2, 8, 99);
    expect(withoutSignature(signed)).toEqual(file(0xfeedfacf, 0, 0, 0, 2, 16, 0, 0, 0x19, 8, 0x2, 8, 0, 0, 0, 0, 99));
  });
});
