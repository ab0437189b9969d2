import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { appendFile, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { execa } from 'execa';
import { quote } from 'shlex';
import { eventually } from './eventually.ts';
import { BIN, SYSTEM_PATH } from './install.ts';
import { stateFolder } from './lifetime.ts';

/** `cp`, a node as `node-1` or just 1, or what `addPodHost` returned. */
export type Host = string | number;

export interface RunOptions {
  input?: string;
  env?: Record<string, string | undefined>;
  /** False returns a failure instead of throwing it. */
  reject?: boolean;
  timeout?: number;
}

export interface RunResult {
  stdout: string;
  stderr: string;
  exitCode?: number;
}

export const hostName = (host: Host): string => (typeof host === 'number' ? `node-${host}` : host);

/** The machine's own proxy settings would send the lab's clients to an address that they cannot reach. */
const WITHOUT_PROXY = Object.fromEntries(
  ['http_proxy', 'https_proxy', 'all_proxy', 'no_proxy'].flatMap((name) => [
    [name, undefined],
    [name.toUpperCase(), undefined],
  ]),
);

/** Runs commands and daemons on a lab's hosts. All state is in files, so any process can attach. */
export class Machine {
  readonly name: string;
  readonly dir: string;
  readonly kubeconfig: string;

  constructor(name: string) {
    this.name = name;
    this.dir = stateFolder(name);
    this.kubeconfig = `${this.dir}/kubeconfig`;
  }

  netns(host: Host): string {
    return `${this.name}.${hostName(host)}`;
  }

  /** The virtual machine that a host is, or is in. */
  vmOf(host: Host): string | undefined {
    const node = /^node-\d+/.exec(hostName(host))?.[0];
    return node && existsSync(`${this.dir}/${node}/serial.in`) ? node : undefined;
  }

  /** Starts a command on a host that is no virtual machine, and returns execa's subprocess. */
  spawn(host: Host, command: string, args: string[] = [], options = {} as Record<string, unknown> & RunOptions) {
    return execa('nsenter', [`--net=/run/netns/${this.netns(host)}`, command, ...args], {
      maxBuffer: 1 << 29,
      ...options,
      env: {
        ...WITHOUT_PROXY,
        KUBERNETES_SERVICE_HOST: undefined,
        KUBERNETES_SERVICE_PORT: undefined,
        KUBECONFIG: this.kubeconfig,
        KUBECACHEDIR: `${this.dir}/kubectl-cache`,
        XTABLES_LOCKFILE: `${this.dir}/${hostName(host)}.xtables.lock`,
        PATH: `${BIN}:${process.env.PATH}:${SYSTEM_PATH}`,
        ...options.env,
      },
    });
  }

  /** Runs a command on any host. */
  async on(host: Host, command: string, args: string[] = [], options: RunOptions = {}): Promise<RunResult> {
    const vm = this.vmOf(host);
    if (!vm) return (await this.spawn(host, command, args, { input: '', ...options })) as RunResult;
    const enter = vm === hostName(host) ? [] : ['nsenter', `--net=/run/netns/${this.netns(host)}`];
    return this.#runInVm(vm, [...enter, command, ...args], options);
  }

  /** Runs a shell script on any host, stopping at its first failure. */
  sh(host: Host, script: string, options: RunOptions = {}): Promise<RunResult> {
    return this.on(host, 'sh', ['-ec', script], options);
  }

  /** Starts a daemon, in place of any of that name. It logs to `logs/NAME.log` in the lab's folder. */
  async startDaemon(host: Host, name: string, argv: string[], env: RunOptions['env'] = {}): Promise<void> {
    await this.stopDaemon(host, name);
    await this.#daemon(host, 'start', name, [`${this.dir}/logs/${name}.log`, ...argv], env);
  }

  async stopDaemon(host: Host, name: string): Promise<void> {
    if (existsSync(this.#pidFile(host, name))) await this.#daemon(host, 'stop', name);
  }

  async signalDaemon(host: Host, name: string, signal: string): Promise<void> {
    await this.#daemon(host, 'signal', name, [signal]);
  }

  async daemonPid(host: Host, name: string): Promise<string> {
    return (await this.#daemon(host, 'pid', name)).stdout;
  }

  daemonLog(name: string): Promise<string> {
    return readFile(`${this.dir}/logs/${name}.log`, 'utf8');
  }

  /** A guest's pids mean nothing outside it, so they are kept apart. */
  #pidFile(host: Host, name: string): string {
    const vm = this.vmOf(host);
    return vm ? `${this.dir}/${vm}/${name}.pid` : `${this.dir}/pids/${name}`;
  }

  #daemon(host: Host, action: string, name: string, args: string[] = [], env = {}): Promise<RunResult> {
    return this.on(host, 'bash', [`${this.dir}/scripts/daemon.sh`, action, this.#pidFile(host, name), ...args], {
      env,
    });
  }

  async #runInVm(vm: string, argv: string[], options: RunOptions): Promise<RunResult> {
    const id = randomUUID().slice(0, 8);
    const job = `${this.dir}/jobs/${id}`;
    const exports = Object.entries({ KUBECONFIG: this.kubeconfig, ...options.env })
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => quote(`${name}=${value}`));
    const command = argv.map(quote).join(' ');
    await mkdir(job);
    await writeFile(`${job}/command`, `export ${exports.join(' ')}\nexec ${command}\n`);
    await writeFile(`${job}/stdin`, options.input ?? '');
    await appendFile(`${this.dir}/${vm}/serial.in`, `${id}\n`);
    const read = async (file: string): Promise<string> => (await readFile(`${job}/${file}`, 'utf8')).replace(/\n$/, '');
    await eventually(async () => (await read('status')) !== '', { interval: 25, timeout: options.timeout ?? 600_000 });
    const result = {
      stdout: await read('stdout'),
      stderr: await read('stderr'),
      exitCode: Number(await read('status')),
    };
    await rm(job, { recursive: true });
    if (result.exitCode !== 0 && options.reject !== false) {
      throw Object.assign(new Error(`${vm}: exit ${result.exitCode} from ${command}\n${result.stderr}`), result);
    }
    return result;
  }
}
