// Real kubectl, the npm bundle and the executable, against the same servers and kubeconfigs. The servers are on loopback.
import { once } from 'node:events';
import { mkdir, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { createServer } from 'node:https';
import { tmpdir } from 'node:os';
import { execa } from 'execa';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { PROGRAM } from '../support/cli.ts';
import { describeCluster } from '../support/lab/describe.ts';
import { BIN, CONTROL_VERSION, installRelease } from '../support/lab/install.ts';
import { hostRelease } from '../support/release.ts';

const KUBECTL = `${BIN}/kubectl`;

describeCluster('if kubectl connects, so do the bundle and the executable', () => {
  let dir = '';
  let release = { executable: '', folder: '', manifest: '' };
  let count = 0;
  /** kubectl's own, down to the commit, as `--match-server-version` demands. */
  let version = {};
  const servers = new Map();
  /** The headers of each client's last request, by the path that its kubeconfig gave it. */
  const heard = new Map();

  const file = (name) => `${dir}/${name}`;
  const issue = (name, issuer, ...extensions) =>
    execa(
      'openssl',
      [
        ...'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'.split(' '),
        ...['-subj', `/CN=${name}`, '-keyout', `${name}.key`, '-out', `${name}.crt`],
        ...(issuer ? ['-CA', `${issuer}.crt`, '-CAkey', `${issuer}.key`] : []),
        ...extensions.flatMap((extension) => ['-addext', extension]),
      ],
      { cwd: dir },
    );

  async function serve(name, ...chain) {
    const certificates = await Promise.all(chain.map((each) => readFile(file(`${each}.crt`), 'utf8')));
    const server = createServer(
      { cert: certificates.join(''), key: await readFile(file('leaf.key')) },
      (request, response) => {
        heard.set(request.url.split('/')[1], request.headers);
        const body = /\/version(\?|$)/.test(request.url) ? version : { metadata: { resourceVersion: '1' }, items: [] };
        response.setHeader('content-type', 'application/json');
        if (request.url.includes('watch=')) response.flushHeaders();
        else response.end(JSON.stringify(body));
      },
    );
    await once(server.listen(0, '127.0.0.1'), 'listening');
    servers.set(name, server);
  }

  /** For kubectl, the bundle and the executable: the headers that reached the server, or undefined when it gave up. */
  function connect({ server = 'chain', cluster = {}, user = { token: 'abc' }, env = {}, flags = [] }) {
    const clients = [
      [KUBECTL, 'version'],
      [PROGRAM, 'endpoints'],
      [release.executable, 'endpoints'],
    ];
    return Promise.all(
      clients.map(async ([program, subcommand]) => {
        const id = `client-${count++}`;
        const config = {
          'current-context': 'c',
          clusters: [
            {
              name: 'c',
              cluster: { server: `https://127.0.0.1:${servers.get(server).address().port}/${id}`, ...cluster },
            },
          ],
          users: [{ name: 'c', user }],
          contexts: [{ name: 'c', context: { cluster: 'c', user: 'c' } }],
        };
        await writeFile(file(id), JSON.stringify(config));
        const { exitCode } = await execa(program, [subcommand, ...flags], {
          cwd: dir,
          env: { PATH: `${BIN}:${process.env.PATH}`, HOME: dir, KUBECONFIG: file(id), ...env },
          extendEnv: false,
          stdin: 'ignore',
          reject: false,
        });
        return exitCode === 0 ? heard.get(id) : undefined;
      }),
    );
  }

  beforeAll(async () => {
    dir = await mkdtemp(`${tmpdir()}/like-kubectl-`);
    [release] = await Promise.all([hostRelease(), installRelease(CONTROL_VERSION), issue('root'), issue('stranger')]);
    version = JSON.parse((await execa(KUBECTL, ['version', '--client', '-o', 'json'])).stdout).clientVersion;
    await issue('middle', 'root');
    await issue('leaf', 'middle', 'basicConstraints=CA:FALSE', 'subjectAltName=IP:127.0.0.1,DNS:api.test');
    await mkdir(file('roots'));
    await writeFile(file('roots/any-name.pem'), await readFile(file('root.crt')));
    await Promise.all([serve('chain', 'leaf', 'middle'), serve('leaf alone', 'leaf')]);
  });

  afterAll(async () => {
    for (const server of servers.values()) server.close().closeAllConnections();
    await rm(dir, { recursive: true });
  });

  const ca = (name, more = {}) => ({ cluster: { 'certificate-authority': `${name}.crt`, ...more } });
  const plugin = (interactiveMode) => {
    const apiVersion = 'client.authentication.k8s.io/v1';
    const args = [JSON.stringify({ apiVersion, kind: 'ExecCredential', status: { token: 'abc' } })];
    return { ...ca('root'), user: { exec: { apiVersion, interactiveMode, command: 'echo', args } } };
  };

  it.each([
    ['the root as the CA', true, ca('root')],
    ['an intermediate as the CA', true, ca('middle')],
    ['an intermediate that the server does not send', true, { ...ca('middle'), server: 'leaf alone' }],
    ["the server's own certificate as the CA", true, ca('leaf')],
    ['a root, and no intermediate anywhere', false, { ...ca('root'), server: 'leaf alone' }],
    ['another CA', false, ca('stranger')],
    [
      'another CA, although the system trusts the right one',
      false,
      { ...ca('stranger'), env: { SSL_CERT_FILE: 'root.crt' } },
    ],
    ['an intermediate as the CA, and another name', false, ca('middle', { 'tls-server-name': 'other.test' })],
    ['no CA', false, {}],
    ['no CA, and SSL_CERT_FILE', true, { env: { SSL_CERT_FILE: 'root.crt' } }],
    ['no CA, and SSL_CERT_DIR', true, { env: { SSL_CERT_DIR: 'missing:roots' } }],
    ['no CA, and no roots at all', false, { env: { SSL_CERT_FILE: 'missing', SSL_CERT_DIR: 'missing' } }],
    ['a credential plugin that can do without a terminal', true, plugin('IfAvailable')],
    ['a credential plugin that needs a terminal', false, plugin('Always')],
  ])('%s', async (_case, connects, setup) => {
    expect((await connect(setup)).map((headers) => headers?.authorization)).toEqual(
      Array(3).fill(connects ? 'Bearer abc' : undefined),
    );
  });

  it('with a user name and password, and no compression', async () => {
    const all = await connect({
      ...ca('root'),
      user: {},
      flags: ['--username=ann', '--password', 'pw', '--disable-compression'],
    });
    expect(all.map((headers) => [headers.authorization, headers['accept-encoding']])).toEqual(
      Array(3).fill(['Basic YW5uOnB3', undefined]),
    );
  });

  it('with every global flag that kubectl has', async () => {
    const { stdout } = await execa(KUBECTL, ['options']);
    const values = {
      as: 'ann',
      'as-group': 'ops',
      'as-uid': '7',
      'cache-dir': dir,
      kuberc: '/dev/null',
      'match-server-version': 'true',
      vmodule: 'x=1',
    };
    const flags = [...stdout.matchAll(/^ +(?:-\w, )?--([\w-]+)='?(.*?)'?:$/gm)].map(
      ([, name, usual]) => `--${name}=${values[name] ?? usual}`,
    );
    expect(flags.length).toBeGreaterThan(25);
    const all = await connect({ ...ca('root'), flags: [...flags, '-v', '1', '-v=1'] });
    expect(all.map((headers) => headers?.['impersonate-group'])).toEqual(Array(3).fill('ops'));
  });

  it("has a manifest under the name that krew's index wants", async () => {
    expect(await readFile(`${release.folder}/proxy-doctor.yaml`, 'utf8')).toBe(
      await readFile(release.manifest, 'utf8'),
    );
  });
});
