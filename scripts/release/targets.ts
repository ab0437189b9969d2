/** In Go's words, which krew uses. */
export interface Target {
  os: 'linux' | 'darwin' | 'windows';
  arch: 'amd64' | 'arm64';
}

export const TARGETS: Target[] = (['linux', 'darwin', 'windows'] as const).flatMap((os) =>
  (['amd64', 'arm64'] as const).map((arch) => ({ os, arch })),
);

export function hostTarget(): Target {
  const os = process.platform === 'win32' ? 'windows' : process.platform;
  const arch = process.arch === 'x64' ? 'amd64' : process.arch;
  const target = TARGETS.find((each) => each.os === os && each.arch === arch);
  if (!target) throw new Error(`Bun does not run on ${os}/${arch}, so a release cannot be built here`);
  return target;
}

export function executableName({ os }: Target): string {
  return os === 'windows' ? 'kubectl-proxy_doctor.exe' : 'kubectl-proxy_doctor';
}
