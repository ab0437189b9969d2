import { randomUUID } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { execa } from 'execa';
import type { KubeObject } from './api.ts';
import type { Lab } from './lab.ts';
import { API_SERVER } from './network.ts';

const base64 = async (path: string): Promise<string> => (await readFile(path)).toString('base64');
const freshPath = (lab: Lab): string => `${lab.dir}/user-${randomUUID().slice(0, 8)}`;

export async function writeKubeconfig(lab: Lab, path: string, user: KubeObject): Promise<string> {
  const cluster = { server: API_SERVER, 'certificate-authority-data': await base64(`${lab.dir}/ca.crt`) };
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'lab', cluster }],
    users: [{ name: 'user', user }],
    contexts: [{ name: 'lab', context: { cluster: 'lab', user: 'user' } }],
    'current-context': 'lab',
  };
  await writeFile(path, JSON.stringify(config, null, 2));
  return path;
}

export async function adminToken(lab: Lab): Promise<string> {
  return (await readFile(`${lab.dir}/tokens.csv`, 'utf8')).split(',')[0];
}

export async function certificateKubeconfig(lab: Lab, user: string, group: string): Promise<string> {
  const path = freshPath(lab);
  await execa({ cwd: lab.dir })`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30
    -subj ${`/O=${group}/CN=${user}`} -keyout ${path}.key -out ${path}.crt -CA ca.crt -CAkey ca.key
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth`;
  return writeKubeconfig(lab, path, {
    'client-certificate-data': await base64(`${path}.crt`),
    'client-key-data': await base64(`${path}.key`),
  });
}

/** The plugin adds a line to `KUBECONFIG.calls` each time that it runs. */
export async function execKubeconfig(lab: Lab): Promise<string> {
  const path = freshPath(lab);
  const apiVersion = 'client.authentication.k8s.io/v1';
  const credential = JSON.stringify({ apiVersion, kind: 'ExecCredential', status: { token: await adminToken(lab) } });
  await writeFile(`${path}.sh`, `#!/bin/sh\necho called >>${path}.calls\necho '${credential}'\n`);
  const exec = { apiVersion, command: 'sh', args: [`${path}.sh`], interactiveMode: 'Never' };
  return writeKubeconfig(lab, path, { exec });
}

export interface AccountOptions {
  namespace?: string;
  /** Bound in the whole cluster. */
  clusterRole?: string;
}

export async function serviceAccountKubeconfig(lab: Lab, name: string, options: AccountOptions): Promise<string> {
  const { namespace = 'default', clusterRole } = options;
  await lab.apply([{ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name, namespace } }]);
  if (clusterRole) {
    await lab.apply([
      {
        apiVersion: 'rbac.authorization.k8s.io/v1',
        kind: 'ClusterRoleBinding',
        metadata: { name: `${namespace}-${name}-${clusterRole}` },
        roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: clusterRole },
        subjects: [{ kind: 'ServiceAccount', name, namespace }],
      },
    ]);
  }
  const { status } = await lab.api.request('POST', `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`, {});
  return writeKubeconfig(lab, freshPath(lab), { token: status.token });
}
