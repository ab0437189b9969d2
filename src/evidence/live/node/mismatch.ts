// How nft and iptables show that they are too old for what is in the kernel.
import { NodeFailure } from '../failure.ts';
import type { CommandResult } from '../types.ts';

/** kube-proxy's base image, in a release whose nft reads what 1.1.3 and later write. It has no `conntrack`. */
export const NEWER_TOOLS_IMAGE = 'registry.k8s.io/build-image/distroless-iptables:v0.9.6';

/** 128 and SIGABRT or SIGSEGV. */
const CRASH_CODES = [134, 139];

export function crashed({ exitCode }: CommandResult): boolean {
  return CRASH_CODES.includes(exitCode);
}

/** Others' tables may be native nftables, which no iptables reads. The nat table is kube-proxy's own. */
export function iptablesMisreads(result: CommandResult): boolean {
  if (result.exitCode === 0) return result.stdout.includes("# Table `nat' is incompatible");
  return crashed(result) || /incompatible|Parsing nftables rule failed/.test(result.stderr);
}

export function mismatchText(argv: string[], result: CommandResult, images: string[]): string {
  return `${argv.join(' ')} ${crashed(result) ? 'crashed' : 'failed'} in the image ${images.join(' and in ')}`;
}

export function mismatchFailure(argv: string[], result: CommandResult, images: string[]): NodeFailure {
  const tool = argv[0] === 'nft' ? 'nft' : 'iptables';
  return new NodeFailure(
    'command-failed',
    `${mismatchText(argv, result, images)}: a newer ${tool} seems to have written the rules. Give --image with one whose ${tool} is as new as the node's.`,
  );
}
