import { DoctorError, messageOf } from '../../base/errors.ts';
import { shortened } from '../../base/util.ts';
import type { Gap } from '../../model/evidence.ts';
import type { ReasonCode } from '../../model/gap.ts';

/** Why a node, or a part of it, could not be read. Reasons leave out pod and node names, so that like ones merge. */
export class NodeFailure extends Error {
  readonly gap: Gap;

  constructor(reasonCode: ReasonCode, reason: string) {
    super(reason);
    this.gap = { reasonCode, reason };
  }

  static of({ reasonCode, reason }: Gap): NodeFailure {
    return new NodeFailure(reasonCode, reason);
  }
}

export function gapOf(error: unknown): Gap {
  if (error instanceof NodeFailure) return error.gap;
  const hint = error instanceof DoctorError && error.hint ? ` ${error.hint}` : '';
  return { reasonCode: 'read-failed', reason: `${messageOf(error)}.${hint}` };
}

/** The telling end of a program's error output, fit to stand inside a sentence. */
export function lastLine(text: string): string {
  const line = text.trim().split('\n').at(-1) ?? '';
  return shortened(line, 400).replace(/\.$/, '');
}
