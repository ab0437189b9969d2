// An ordinary untidy cluster, on real controllers: what is left over is a note, and what the API server needs is an error.
import { beforeAll, expect, it } from 'vitest';
import { describeCluster, useLab } from '../support/lab/describe.ts';
import { deployment, eventually, HTTP_PORT, IMAGES, namespace, pod, service } from '../support/lab/index.ts';

const selecting = (path, spec = {}) => service(path, { selector: { app: path.split('/')[1] }, ...spec });
const HTTPS = { ports: [{ name: 'https', port: 443, targetPort: 8080 }] };

function job(path, seconds) {
  const { metadata, spec } = pod(path, {
    container: { command: ['sleep', String(seconds)] },
    spec: { restartPolicy: 'Never' },
  });
  const template = { metadata: { labels: metadata.labels }, spec };
  return { apiVersion: 'batch/v1', kind: 'Job', metadata, spec: { template } };
}

const WEBHOOK = {
  apiVersion: 'admissionregistration.k8s.io/v1',
  kind: 'ValidatingWebhookConfiguration',
  metadata: { name: 'guard' },
  webhooks: [
    {
      name: 'guard.example.com',
      admissionReviewVersions: ['v1'],
      sideEffects: 'None',
      timeoutSeconds: 2,
      clientConfig: { service: { namespace: 'shop', name: 'guard' } },
      rules: [{ apiGroups: [''], apiVersions: ['v1'], operations: ['CREATE'], resources: ['limitranges'] }],
    },
  ],
};
const GUARDED = {
  apiVersion: 'v1',
  kind: 'LimitRange',
  metadata: { namespace: 'shop', name: 'x' },
  spec: { limits: [] },
};

describeCluster('workloads without Pods', () => {
  const lab = useLab();
  const diagnose = (...args) => lab.pluginJson(['diagnose', ...args, '--settle', '1s', '--image', IMAGES.tools.tag]);
  const about = (report, key) => report.findings.filter(({ services }) => services.includes(key));
  const tryGuarded = () => lab.api.request('POST', '/api/v1/namespaces/shop/limitranges?dryRun=All', GUARDED);

  beforeAll(async () => {
    await lab.addNode(1);
    await lab.startProxy(1);
    await lab.apply([namespace('shop')]);
    await lab.apply([
      selecting('shop/preview'),
      deployment('shop/preview', 0),
      selecting('shop/guard', HTTPS),
      deployment('shop/guard', 0),
      selecting('shop/migrate'),
      job('shop/migrate', 2),
      selecting('shop/web', { ports: [HTTP_PORT, { name: 'metrics', port: 9090, targetPort: 'metrics' }] }),
      deployment('shop/web', 1),
    ]);
    await lab.kubectl(['-n', 'shop', 'wait', '--for=condition=Complete', 'job/migrate', '--timeout=120s']);
    await lab.kubectl(['-n', 'shop', 'rollout', 'status', 'deployment/web']);
    await lab.waitForSync();
  });

  it('are notes in an audit, which exits 0', async () => {
    const { exitCode, report } = await diagnose();
    expect(exitCode, JSON.stringify(report.findings)).toBe(0);
    const note = (words) => [{ severity: 'info', summary: expect.stringContaining(words) }];
    expect(about(report, 'shop/preview')).toMatchObject(note('Deployment preview is scaled to zero'));
    expect(about(report, 'shop/migrate')).toMatchObject(note('Job migrate has completed'));
  });

  it('are an error for a TARGET, until the suggested command is run', async () => {
    const { clusterIP } = (await lab.api.get(service('shop/preview'))).spec;
    expect((await lab.send(1, `${clusterIP}:80`)).outcome).not.toBe('answered');
    const { exitCode, report } = await diagnose('shop/preview');
    expect({ exitCode, code: report.findings[0].code }).toEqual({ exitCode: 1, code: 'endpoints-workload-stopped' });
    await lab.sh('cp', report.findings[0].next[0].command);
    await eventually(async () => expect((await lab.send(1, `${clusterIP}:80`)).outcome).toBe('answered'));
  });

  it('are an error when an admission webhook depends on them', async () => {
    await lab.apply([WEBHOOK]);
    await eventually(() => expect(tryGuarded()).rejects.toThrow(/failed calling webhook/));
    const { exitCode, report } = await lab.pluginJson(['endpoints']);
    expect(exitCode).toBe(1);
    expect(about(report, 'shop/guard')).toMatchObject([
      { severity: 'error', summary: expect.stringContaining('an admission webhook depends on it') },
    ]);
  });

  it("find the webhook's Service gone, and the suggested command lets requests through again", async () => {
    await lab.delete([service('shop/guard')]);
    await expect(tryGuarded()).rejects.toThrow(/not found|failed calling webhook/);
    const finding = about((await lab.pluginJson(['endpoints'])).report, 'shop/guard').find(
      ({ severity }) => severity === 'error',
    );
    expect(finding.code).toBe('endpoints-called-service-missing');
    await lab.sh('cp', finding.next[0].command);
    await eventually(tryGuarded);
  });
});
