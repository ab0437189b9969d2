import { delimiter } from 'node:path';
import { execa } from 'execa';
import { DoctorError } from '../../../base/errors.ts';
import { type ApiConnection, type ExecPlugin, loadConnection, readConfigFile, readPem } from './kubeconfig.ts';

/** In the shape of an ExecCredential's status. */
export interface Credential {
  token?: string;
  clientCertificateData?: string;
  clientKeyData?: string;
  expirationTimestamp?: string;
}

const REREAD_MS = 60_000;
const LAST_LOGIN_MS = 10_000;

function clusterInfo({ cluster }: ApiConnection): object {
  const authority = readPem(cluster['certificate-authority-data'], cluster['certificate-authority'], 'CA certificate');
  return {
    server: cluster.server,
    'tls-server-name': cluster['tls-server-name'],
    'insecure-skip-tls-verify': cluster['insecure-skip-tls-verify'],
    'certificate-authority-data': authority && Buffer.from(authority).toString('base64'),
    'proxy-url': cluster['proxy-url'],
    config: cluster.extensions?.find(({ name }) => name === 'client.authentication.k8s.io/exec')?.extension,
  };
}

/** Obtains the user's credential once for both clients, so that a login plugin does not run again for every node. */
export class Credentials {
  private readonly connection: ApiConnection;
  private readonly env: NodeJS.ProcessEnv;
  private readonly signal: AbortSignal;
  private cached: Promise<Credential> | undefined;
  private expires = Number.POSITIVE_INFINITY;

  constructor(connection: ApiConnection, env: NodeJS.ProcessEnv, signal: AbortSignal) {
    this.connection = connection;
    this.env = env;
    this.signal = signal;
  }

  current(): Promise<Credential> {
    if (this.cached && Date.now() < this.expires) return this.cached;
    this.expires = Number.POSITIVE_INFINITY;
    this.cached = this.obtain().then(
      (credential) => {
        if (credential.expirationTimestamp) this.expires = Date.parse(credential.expirationTimestamp);
        return credential;
      },
      (error) => {
        this.expires = 0;
        throw error;
      },
    );
    return this.cached;
  }

  /** After a 401. Of many requests that were refused together, only the first causes a new login. */
  async reject(credential: Credential): Promise<void> {
    const asked = this.cached;
    if ((await asked) === credential && this.cached === asked) this.expires = 0;
  }

  private async obtain(): Promise<Credential> {
    const { user, cluster } = this.connection;
    // Like kubectl, never send a credential in the clear.
    if (!cluster.server.startsWith('https:')) return {};
    const certificate = {
      clientCertificateData: readPem(user['client-certificate-data'], user['client-certificate'], 'client certificate'),
      clientKeyData: readPem(user['client-key-data'], user['client-key'], 'client key'),
    };
    if (!certificate.clientCertificateData !== !certificate.clientKeyData) {
      throw new DoctorError('bad-kubeconfig', 'A client certificate and its key must be given together');
    }
    const expirationTimestamp = new Date(Date.now() + REREAD_MS).toISOString();
    if (user.tokenFile) {
      return {
        ...certificate,
        token: readConfigFile(user.tokenFile, 'token file').toString().trim(),
        expirationTimestamp,
      };
    }
    if (user.token) return { ...certificate, token: user.token };
    if (user['auth-provider']) return { ...certificate, token: await this.providerToken() };
    return user.exec && !certificate.clientKeyData ? this.runPlugin(user.exec) : certificate;
  }

  /** kubectl does the refresh, because it also saves the new refresh token, which may replace the old one. */
  private async providerToken(): Promise<string | undefined> {
    const { files, userName, context, cluster } = this.connection;
    const env = { ...this.env, KUBECONFIG: files.join(delimiter) };
    const flags = [`--user=${userName}`, `--server=${cluster.server}`, ...(context ? [`--context=${context}`] : [])];
    await execa('kubectl', ['get', '--raw=/version', '--request-timeout=30s', ...flags], {
      env,
      extendEnv: false,
      stdio: 'ignore',
      reject: false,
      cancelSignal: this.signal,
    });
    const { user } = await loadConnection({ context, user: userName, server: cluster.server }, env);
    const config = user['auth-provider']?.config;
    return config?.['id-token'] ?? config?.['access-token'];
  }

  private async runPlugin(plugin: ExecPlugin): Promise<Credential> {
    const interactive = plugin.interactiveMode !== 'Never' && process.stdin.isTTY === true;
    if (plugin.interactiveMode === 'Always' && !interactive) {
      throw new DoctorError(
        'bad-kubeconfig',
        `The kubeconfig's credential plugin ${plugin.command} needs a terminal (interactiveMode: Always), and standard input is none`,
        'Run this in a terminal, or give --token.',
      );
    }
    const spec = { interactive, cluster: plugin.provideClusterInfo ? clusterInfo(this.connection) : undefined };
    // A run that has ended still needs a credential to remove its pods.
    const signal = this.signal.aborted ? AbortSignal.timeout(LAST_LOGIN_MS) : this.signal;
    const result = await execa(plugin.command, plugin.args ?? [], {
      env: {
        ...this.env,
        ...Object.fromEntries((plugin.env ?? []).map(({ name, value }) => [name, value])),
        KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion: plugin.apiVersion, kind: 'ExecCredential', spec }),
      },
      extendEnv: false,
      stdin: interactive ? 'inherit' : 'ignore',
      // Login prompts and the plugin's own errors come this way.
      stderr: 'inherit',
      reject: false,
      cancelSignal: signal,
    });
    signal.throwIfAborted();
    const name = `The kubeconfig's credential plugin ${plugin.command}`;
    if (result.code)
      throw new DoctorError('bad-kubeconfig', `${name} cannot be run (${result.code})`, plugin.installHint);
    if (result.failed)
      throw new DoctorError('unauthorized', `${name} failed with exit code ${result.exitCode}`, 'Log in again.');
    const credential = parseCredential(result.stdout);
    if (!credential) throw new DoctorError('unauthorized', `${name} printed no credential`);
    return credential;
  }
}

function parseCredential(text: string): Credential | undefined {
  try {
    const { status } = JSON.parse(text) as { status: Credential };
    return status.token || status.clientKeyData ? status : undefined;
  } catch {
    // The parser's message would quote the text.
    return undefined;
  }
}
