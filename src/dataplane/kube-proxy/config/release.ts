import type { Release } from './types.ts';

/** `1.34`, `v1.34.3`, `v1.31.2-eksbuild.3`, `v1.30.4+k3s1`. A missing patch number counts as 0. */
export function parseRelease(text: string): Release | undefined {
  const match = /^v?(1\.(\d{1,3})(?:\.(\d{1,4}))?(?:[-+_][\w.+-]*)?)$/.exec(text.trim());
  return match ? { minor: Number(match[2]), patch: Number(match[3] ?? 0), text: match[1] as string } : undefined;
}

export function releaseOf(minor: number, patch = 0): Release {
  return { minor, patch, text: `1.${minor}.${patch}` };
}

export function compareReleases(left: Release, right: Release): number {
  return left.minor - right.minor || left.patch - right.patch;
}

export function releaseOfImage(image: string): Release | undefined {
  const tag = /:([^:/]+)$/.exec(image.replace(/@.*/, ''))?.[1];
  return tag === undefined ? undefined : parseRelease(tag);
}
