import type { Gap } from '../../../model/evidence.ts';
import type { ProxyProfile } from '../config/types.ts';
import { isTooOld, OLDEST_MINOR } from '../plan/behaviour.ts';

/** Why nothing can be expected of this kube-proxy, if its release is older than any that the generator knows. */
export function tooOldGap({ release, releaseSource }: ProxyProfile): Gap | undefined {
  if (!isTooOld(release)) return undefined;
  const oldest = `1.${OLDEST_MINOR.iptables}`;
  const subject =
    releaseSource === 'inferred' ? `This kube-proxy seems older than ${oldest}, and` : `kube-proxy ${release.text}`;
  const reason = `${subject} is too old to judge: the rules of releases before ${oldest} are not known.`;
  return { reasonCode: 'release-too-old', reason };
}
