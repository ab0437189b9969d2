/** Scripts see these as `error.code`. */
export const ERROR_CODES = [
  'usage',
  'bad-input',
  'bad-kubeconfig',
  'kubectl-missing',
  'api-unreachable',
  'unauthorized',
  'forbidden',
  'unknown-service',
  'unknown-node',
  'unknown-pod',
  'file-exists',
  'write-failed',
  'internal',
] as const;

export type ErrorCode = (typeof ERROR_CODES)[number];

/** A failure that the user can act on. It is printed without a stack trace, and the exit code is 2. */
export class DoctorError extends Error {
  readonly code: ErrorCode;
  /** How to fix it, when that is known. */
  readonly hint: string | undefined;

  constructor(code: ErrorCode, message: string, hint?: string) {
    super(message);
    this.code = code;
    this.hint = hint;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
