// kubectl merges the kubeconfig files. The flags are applied here, since `kubectl config view` ignores most of them.
import { existsSync, readFileSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { homedir } from 'node:os';
import { delimiter, dirname, isAbsolute, join, resolve } from 'node:path';
import { execa } from 'execa';
import { parse as parseYaml } from 'yaml';
import { DoctorError } from '../../../base/errors.ts';
import { readText } from '../../../base/text.ts';
import { listed, pushTo } from '../../../base/util.ts';
import type { ConnectionFlags } from '../types.ts';

interface ClusterEntry {
  server?: string;
  'certificate-authority'?: string;
  'certificate-authority-data'?: string;
  'insecure-skip-tls-verify'?: boolean;
  'tls-server-name'?: string;
  'proxy-url'?: string;
  'disable-compression'?: boolean;
  extensions?: { name: string; extension: unknown }[];
}

export interface ExecPlugin {
  apiVersion: string;
  command: string;
  args?: string[] | null;
  env?: { name: string; value: string }[] | null;
  installHint?: string;
  interactiveMode?: string;
  provideClusterInfo?: boolean;
}

interface UserEntry {
  token?: string;
  tokenFile?: string;
  'client-certificate'?: string;
  'client-certificate-data'?: string;
  'client-key'?: string;
  'client-key-data'?: string;
  username?: string;
  password?: string;
  exec?: ExecPlugin;
  'auth-provider'?: { name: string; config?: Record<string, string> };
  as?: string;
  'as-uid'?: string;
  'as-groups'?: string[];
  'as-user-extra'?: Record<string, string[]>;
}

interface Kubeconfig {
  'current-context'?: string;
  clusters?: { name: string; cluster: ClusterEntry }[] | null;
  users?: { name: string; user: UserEntry }[] | null;
  contexts?: { name: string; context: { cluster?: string; user?: string; namespace?: string } }[] | null;
}

/** One cluster and one user, with the flags applied and every path absolute. */
export interface ApiConnection {
  cluster: ClusterEntry & { server: string };
  user: UserEntry;
  userName: string | undefined;
  context: string | undefined;
  namespace: string;
  files: string[];
  /** `--username` and `--password`, as far as they were typed. */
  basicFlags: string[];
}

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

export function readConfigFile(path: string, what: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    throw new DoctorError('bad-kubeconfig', `Cannot read the ${what} ${path} (${(error as { code?: string }).code})`);
  }
}

export function readPem(data: string | undefined, path: string | undefined, what: string): string | undefined {
  if (!data && !path) return undefined;
  const text = (data ? Buffer.from(data, 'base64') : readConfigFile(path as string, what)).toString();
  if (!text.includes('-----BEGIN ')) {
    throw new DoctorError('bad-kubeconfig', `The ${what} ${data ? 'in the kubeconfig' : path} is not in PEM format`);
  }
  return text;
}

function kubeconfigFiles(flags: ConnectionFlags, env: NodeJS.ProcessEnv): string[] {
  if (flags.kubeconfig) return [flags.kubeconfig];
  return env.KUBECONFIG?.split(delimiter).filter(Boolean) ?? [join(env.HOME ?? homedir(), '.kube', 'config')];
}

async function mergedKubeconfig(flags: ConnectionFlags, env: NodeJS.ProcessEnv): Promise<Kubeconfig> {
  // To `kubectl config`, a missing file is an empty one.
  if (flags.kubeconfig && !existsSync(flags.kubeconfig)) {
    throw new DoctorError('bad-kubeconfig', `Cannot load the kubeconfig ${flags.kubeconfig}: no such file`);
  }
  const explicit = flags.kubeconfig ? [`--kubeconfig=${flags.kubeconfig}`] : [];
  const result = await execa('kubectl', ['config', 'view', '--raw', '--output=json', ...explicit], {
    env: { ...env, KUBERC: 'off' },
    extendEnv: false,
    stdin: 'ignore',
    reject: false,
  });
  if (result.code === 'ENOENT') {
    throw new DoctorError(
      'kubectl-missing',
      'kubectl is not on PATH',
      'Install it, or read saved evidence with --from.',
    );
  }
  if (!result.failed) return JSON.parse(result.stdout);
  // Some of kubectl's complaints quote the file, secrets and all, so only the plain ones are passed on.
  const file = /error loading config file "([^"\n]+)"/.exec(result.stderr)?.[1] ?? flags.kubeconfig;
  const cause =
    /no such file or directory|permission denied|is a directory|yaml: line \d+: [a-z :']+|illegal base64 data/;
  throw new DoctorError(
    'bad-kubeconfig',
    `Cannot load the kubeconfig${file ? ` ${file}` : ''}: ${cause.exec(result.stderr)?.[0] ?? 'kubectl does not accept it'}`,
    'Check it with: kubectl config view',
  );
}

function named<Entry extends { name: string }>(entries: Entry[] | null | undefined, kind: string, name: string): Entry {
  const found = entries?.find((entry) => entry.name === name);
  if (found) return found;
  const names = entries?.map((entry) => entry.name) ?? [];
  const hint = names.length > 0 ? `It has ${listed(names, 8)}.` : undefined;
  throw new DoctorError('bad-kubeconfig', `The kubeconfig has no ${kind} "${name}"`, hint);
}

/** Relative paths start at the first file that defines the entry, and kubectl does not say which that is. */
function pathResolver(
  files: string[],
  section: 'clusters' | 'users',
  name?: string,
): (path?: string) => string | undefined {
  const defines = (file: string): boolean => {
    if (!existsSync(file)) return false;
    const config: Kubeconfig | null = parseYaml(readText(file), { logLevel: 'silent', uniqueKeys: false });
    return config?.[section]?.some((entry) => String(entry.name) === name) ?? false;
  };
  return (path) => (!path || isAbsolute(path) ? path : resolve(dirname(files.find(defines) ?? '.'), path));
}

function clusterWithFlags(entry: ClusterEntry, flags: ConnectionFlags): ClusterEntry {
  const cluster = { ...entry };
  if (flags.certificateAuthority && flags.insecureSkipTlsVerify) {
    throw new DoctorError('usage', '--certificate-authority and --insecure-skip-tls-verify exclude each other');
  }
  if (flags.certificateAuthority || flags.insecureSkipTlsVerify) {
    cluster['certificate-authority'] = flags.certificateAuthority && resolve(flags.certificateAuthority);
    cluster['certificate-authority-data'] = undefined;
    cluster['insecure-skip-tls-verify'] = flags.insecureSkipTlsVerify;
  }
  if (flags.disableCompression) cluster['disable-compression'] = true;
  if (flags.server) cluster.server = flags.server;
  if (flags.server || flags.tlsServerName) cluster['tls-server-name'] = flags.tlsServerName;
  return cluster;
}

function userExtraOf(pairs: string[]): Record<string, string[]> {
  const extra = new Map<string, string[]>();
  for (const pair of pairs) {
    const at = pair.indexOf('=');
    if (at < 1) throw new DoctorError('usage', '--as-user-extra takes KEY=VALUE');
    pushTo(extra, pair.slice(0, at), pair.slice(at + 1));
  }
  return Object.fromEntries(extra);
}

function userWithFlags(entry: UserEntry, flags: ConnectionFlags): UserEntry {
  const user = { ...entry };
  if (flags.token) Object.assign(user, { token: flags.token, tokenFile: undefined });
  if (flags.clientCertificate) {
    Object.assign(user, {
      'client-certificate': resolve(flags.clientCertificate),
      'client-certificate-data': undefined,
    });
  }
  if (flags.clientKey) Object.assign(user, { 'client-key': resolve(flags.clientKey), 'client-key-data': undefined });
  if (flags.username) user.username = flags.username;
  if (flags.password) user.password = flags.password;
  if (flags.asUserExtra?.length) user['as-user-extra'] = userExtraOf(flags.asUserExtra);
  if (flags.as) user.as = flags.as;
  if (flags.asUid) user['as-uid'] = flags.asUid;
  if (flags.asGroup?.length) user['as-groups'] = flags.asGroup;
  if (!user.as && (user['as-uid'] || user['as-groups']?.length)) {
    throw new DoctorError('usage', '--as-group and --as-uid need --as');
  }
  return user;
}

function inCluster(env: NodeJS.ProcessEnv): { cluster: ClusterEntry; user: UserEntry; namespace?: string } | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  if (!host || !port || !existsSync(`${SERVICE_ACCOUNT}/token`)) return undefined;
  const namespaceFile = `${SERVICE_ACCOUNT}/namespace`;
  return {
    cluster: {
      server: `https://${isIPv6(host) ? `[${host}]` : host}:${port}`,
      'certificate-authority': `${SERVICE_ACCOUNT}/ca.crt`,
    },
    user: { tokenFile: `${SERVICE_ACCOUNT}/token` },
    namespace: env.POD_NAMESPACE || (existsSync(namespaceFile) ? readText(namespaceFile).trim() : undefined),
  };
}

function serverUrl(cluster: ClusterEntry, user: UserEntry): string {
  const server = cluster.server as string;
  const usesTls =
    cluster['certificate-authority'] ||
    cluster['certificate-authority-data'] ||
    cluster['insecure-skip-tls-verify'] ||
    user['client-certificate'] ||
    user['client-certificate-data'];
  const text = server.includes('://') ? server : `${usesTls ? 'https' : 'http'}://${server}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new DoctorError('bad-kubeconfig', "The API server's address is not a URL such as https://HOST:6443");
  }
  return `${url.origin}${url.pathname.replace(/\/+$/, '')}`;
}

export async function loadConnection(flags: ConnectionFlags, env: NodeJS.ProcessEnv): Promise<ApiConnection> {
  const config = await mergedKubeconfig(flags, env);
  const files = kubeconfigFiles(flags, { ...env, KUBECONFIG: env.KUBECONFIG || undefined });
  const contextName = flags.context || config['current-context'] || undefined;
  const context = contextName ? named(config.contexts, 'context', contextName).context : {};
  const clusterName = flags.cluster || context.cluster;
  const userName = flags.user || context.user || undefined;
  const ownCluster = clusterName ? named(config.clusters, 'cluster', clusterName).cluster : {};
  const ownUser = flags.user
    ? named(config.users, 'user', flags.user).user
    : (config.users?.find((entry) => entry.name === userName)?.user ?? {});

  const clusterPath = pathResolver(files, 'clusters', clusterName);
  ownCluster['certificate-authority'] = clusterPath(ownCluster['certificate-authority']);
  const userPath = pathResolver(files, 'users', userName);
  for (const key of ['tokenFile', 'client-certificate', 'client-key'] as const) ownUser[key] = userPath(ownUser[key]);
  if (ownUser.exec && /[/\\]/.test(ownUser.exec.command))
    ownUser.exec.command = userPath(ownUser.exec.command) as string;

  const pod = ownCluster.server || flags.server ? undefined : inCluster(env);
  const cluster = clusterWithFlags(pod?.cluster ?? ownCluster, flags);
  const user = userWithFlags(pod?.user ?? ownUser, flags);
  if (!cluster.server) {
    throw new DoctorError(
      'bad-kubeconfig',
      config.contexts?.length ? 'The kubeconfig has no current context' : 'No cluster is configured',
      'Give --context or --kubeconfig, or set KUBECONFIG. With no cluster, try --from PATH or --demo.',
    );
  }
  return {
    cluster: { ...cluster, server: serverUrl(cluster, user) },
    user,
    userName,
    context: contextName,
    namespace: flags.namespace || context.namespace || pod?.namespace || 'default',
    files,
    basicFlags: (['username', 'password'] as const).flatMap((name) => (flags[name] ? `--${name}=${flags[name]}` : [])),
  };
}
