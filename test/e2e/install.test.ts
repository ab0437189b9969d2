// The release archive, installed by real krew and run by real kubectl.
// Its runtime is not Node, so this tries again whatever touches TLS, watches, proxies and child processes.
import { readFile, writeFile } from 'node:fs/promises';
import { beforeAll, expect, it } from 'vitest';
import { parse } from 'yaml';
import { ROOT } from '../support/cli.ts';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { endpointSlice, eventually, installKrew, service } from '../support/lab/index.ts';
import { hostRelease } from '../support/release.ts';
import { parseWatchLines } from '../support/schema.ts';

describeCluster('the plugin as krew installs it', () => {
  const lab = useLab();
  let env = {};
  const diagnose = (...args) => lab.pluginJson(['diagnose', ...args], { env });

  async function kubeconfigWith(clusterFields) {
    const config = parse(await readFile(await lab.certificateKubeconfig(), 'utf8'));
    Object.assign(config.clusters[0].cluster, clusterFields);
    const path = `${await lab.scratch()}/kubeconfig`;
    await writeFile(path, JSON.stringify(config));
    return path;
  }

  beforeAll(async () => {
    const [{ archive, manifest }, krew, root] = await Promise.all([
      hostRelease(),
      installKrew(),
      lab.scratch(),
      lab.addNode(1),
    ]);
    const withoutCheckout = lab.path.split(':').filter((folder) => !folder.startsWith(ROOT));
    env = { KREW_ROOT: root, KREW_NO_UPGRADE_CHECK: '1', PATH: [`${root}/bin`, krew, ...withoutCheckout].join(':') };
    await lab.apply([service('web'), endpointSlice('web', ['10.244.1.9'])]);
    await Promise.all([
      lab.kubectl(['krew', 'install', `--manifest=${manifest}`, `--archive=${archive}`], { env }),
      lab.startProxyDaemonSet(),
    ]);
  });

  it('is the only one that kubectl finds, and has its licences', async () => {
    const plugins = (await lab.on('cp', 'kubectl', ['plugin', 'list'], { env, reject: false })).stdout;
    expect(plugins.match(/\S+kubectl-proxy_doctor$/gm)).toEqual([`${env.KREW_ROOT}/bin/kubectl-proxy_doctor`]);
    const stored = await lab.sh('cp', `cd ${env.KREW_ROOT}/store/proxy-doctor/v* && ls`);
    expect(stored.stdout.split('\n').sort()).toEqual(['LICENSE', 'THIRD_PARTY_LICENSES', 'kubectl-proxy_doctor']);
  });

  it.each(['certificateKubeconfig', 'execKubeconfig'])('reads a healthy node with %s', async (credentials) => {
    const { exitCode, report } = await diagnose('--kubeconfig', await lab[credentials]());
    expect(report).toMatchObject({ status: 'healthy', proxies: [{ mode: 'iptables', configSource: 'configz' }] });
    expect(report.coverage).toContainEqual({ check: 'rules', required: true, nodes: ['node-1'], state: 'checked' });
    expect(exitCode).toBe(0);
  });

  it('refuses a server with another name', async () => {
    const { exitCode, report } = await diagnose('--tls-server-name', 'other.example');
    expect(report.error.message).toMatch(/certificate|other\.example/i);
    expect(exitCode).toBe(2);
  });

  it('goes through the proxy of the kubeconfig', async () => {
    // The server's name does not resolve, so only the proxy can reach it.
    const { host, hostname } = new URL(parse(await readFile(lab.kubeconfig, 'utf8')).clusters[0].cluster.server);
    const script = `require('http').createServer().on('connect', (request, client) => {
      const server = require('net').connect(${host.split(':')[1]}, '${hostname}', () => client.write('HTTP/1.1 200 OK\\r\\n\\r\\n'));
      require('stream').pipeline(client, server, client, () => {});
    }).listen(3128, '127.0.0.1', () => console.log('listening'))`;
    await lab.startDaemon('cp', 'tunnel', [process.execPath, '-e', script]);
    await eventually(async () => (await lab.daemonLog('tunnel')).includes('listening'));
    const kubeconfig = await kubeconfigWith({
      server: 'https://api.invalid:6443',
      'tls-server-name': 'kubernetes',
      'proxy-url': 'http://127.0.0.1:3128',
    });
    expect((await diagnose('--kubeconfig', kubeconfig)).report).toMatchObject({ status: 'healthy' });
  });

  it('follows a watch, and removes its pod on SIGINT', async () => {
    const watching = lab.plugin(['diagnose', 'web', '--watch', '-o', 'json'], { env });
    let printed = '';
    watching.stdout.on('data', (chunk) => {
      printed += chunk;
    });
    await eventually(() => printed.includes('"status":"healthy"'));
    await lab.apply([endpointSlice('web', [{ address: '10.244.1.9', ready: false }])]);
    await eventually(() => printed.includes('endpoints-none-usable'));
    watching.kill('SIGINT');
    expect((await watching).exitCode).toBe(130);
    expect(parseWatchLines(printed).map(({ event }) => event)).toContain('appeared');
    const pods = await lab.api.list('/api/v1/pods');
    expect(pods.map(({ spec }) => spec.containers[0].name)).toEqual(['kube-proxy']);
  });
});
