import { spawn } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { cp, mkdir, readdir, writeFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

const STATE_ROOT = '/dev/shm';
const PREFIX = 'proxy-doctor-';

export function stateFolder(name: string): string {
  if (!/^[a-z0-9][a-z0-9-]{0,39}$/.test(name)) throw new Error(`A lab's name is up to 40 of a-z, 0-9 and "-": ${name}`);
  return `${STATE_ROOT}/${PREFIX}${name}`;
}

/** A pid with its start time, which no later process shares. */
function identify(pid: number): string | undefined {
  try {
    const fields = readFileSync(`/proc/${pid}/stat`, 'utf8')
      .replace(/^.*\) /, '')
      .split(' ');
    return fields[0] === 'Z' ? undefined : `${pid} ${fields[19]}`;
  } catch {
    return undefined;
  }
}

function readOwner(name: string): string {
  try {
    return readFileSync(`${stateFolder(name)}/owner`, 'utf8').trim();
  } catch {
    return '';
  }
}

export async function labNames(): Promise<string[]> {
  const folders = (await readdir(STATE_ROOT)).filter((folder) => folder.startsWith(PREFIX));
  return folders.map((folder) => folder.slice(PREFIX.length)).filter((name) => readOwner(name) !== '');
}

export async function removeLab(name: string): Promise<void> {
  const script = `${stateFolder(name)}/scripts/down.sh`;
  // Another process may be removing it too, so the outcome counts and not the script's status.
  const { stderr } = await execa('bash', [script, name], { reject: false, detached: true });
  if (existsSync(script)) throw new Error(`Could not remove lab ${name}: ${stderr}`);
}

/** Removes the labs whose owner has died. */
export async function sweep(): Promise<void> {
  for (const name of await labNames()) {
    const owner = readOwner(name);
    if (owner !== '' && identify(Number.parseInt(owner, 10)) !== owner) await removeLab(name);
  }
}

/** Makes a lab's folder. The lab goes when this process ends, however it ends, unless the returned function is called. */
export async function claim(name: string): Promise<() => void> {
  const folder = stateFolder(name);
  if (existsSync(folder)) throw new Error(`A lab named ${name} is already up`);
  await mkdir(folder, { mode: 0o700 });
  await cp(fileURLToPath(new URL('scripts', import.meta.url)), `${folder}/scripts`, { recursive: true });
  for (const child of ['pids', 'logs', 'jobs']) await mkdir(`${folder}/${child}`);
  await writeFile(`${folder}/owner`, identify(process.pid) ?? '');
  const reaper = spawn('sh', ['-c', 'read -r _ || exec bash "$0" "$1"', `${folder}/scripts/down.sh`, name], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  reaper.unref();
  return () => reaper.stdin.end('released\n');
}

/** Lets a lab outlive this process: it now lasts as long as its etcd. */
export async function disown(name: string): Promise<void> {
  await cp(`${stateFolder(name)}/pids/etcd`, `${stateFolder(name)}/owner`);
}
