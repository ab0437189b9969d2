// The certificate authorities that kubectl trusts when the kubeconfig names none. Node would use only those built into it.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import tls from 'node:tls';
import { readText } from '../../../base/text.ts';
import { unique } from '../../../base/util.ts';

/** Where Go looks on Linux: in the first of these files that exists, and in all of these folders. */
const BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/pki/tls/cacert.pem',
  '/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem',
  '/etc/ssl/cert.pem',
];
const FOLDERS = ['/etc/ssl/certs', '/etc/pki/tls/certs'];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

/** Like Go, this passes over what cannot be read. */
function orNothing<Item>(read: () => Item[]): Item[] {
  try {
    return read();
  } catch {
    return [];
  }
}

const certificatesIn = (path: string): string[] => orNothing(() => readText(path).match(CERTIFICATE) ?? []);

/** The keychain on macOS, and the certificate store on Windows. Node can read them from 22.15 on. */
function platformRoots(): string[] {
  const { getCACertificates } = tls as { getCACertificates?(kind: 'system'): string[] };
  return process.platform === 'linux' ? [] : [...tls.rootCertificates, ...(getCACertificates?.('system') ?? [])];
}

export function systemRoots(env: NodeJS.ProcessEnv): string[] {
  const bundles = (env.SSL_CERT_FILE ? [env.SSL_CERT_FILE] : BUNDLES).map(certificatesIn);
  const folders = env.SSL_CERT_DIR ? env.SSL_CERT_DIR.split(':') : FOLDERS;
  const files = folders.flatMap((folder) => orNothing(() => readdirSync(folder).map((name) => join(folder, name))));
  return unique([
    ...(bundles.find((found) => found.length > 0) ?? []),
    ...files.flatMap(certificatesIn),
    ...certificatesIn(env.NODE_EXTRA_CA_CERTS ?? ''),
    ...platformRoots(),
  ]);
}
