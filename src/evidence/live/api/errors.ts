import { DoctorError, messageOf } from '../../../base/errors.ts';
import type { Gap } from '../../../model/evidence.ts';

/** A request that failed. With no answer from the server, `status` is 0. */
export class ApiError extends Error {
  readonly status: number;
  /** For status 0: what the network layer called it. */
  readonly code: string;

  constructor(status: number, message: string, code = '') {
    super(message);
    this.status = status;
    this.code = code;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

export function networkError(error: unknown): ApiError {
  // When a name has several addresses, each attempt has an error of its own.
  const first = error instanceof AggregateError ? error.errors[0] : error;
  const code = String((first as { code?: string }).code ?? '');
  const openssl = /:error:\w+:[^:]*:[^:]*:([^:]+)/.exec(messageOf(first))?.[1];
  return new ApiError(0, /TIMEOUT/.test(code) ? 'no answer in time' : (openssl ?? messageOf(first)), code);
}

export const RBAC_HINT = '`kubectl proxy-doctor rbac` prints the roles that are needed.';

/** For a failure that ends the run. */
export function fatalError(error: unknown, server: string): unknown {
  if (!(error instanceof ApiError)) return error;
  if (error.status === 401) {
    return new DoctorError(
      'unauthorized',
      `The API server ${server} rejected the credentials`,
      'Log in again, or check --user and --token.',
    );
  }
  if (error.status === 403) return new DoctorError('forbidden', error.message, RBAC_HINT);
  if (/OSSL/.test(error.code)) {
    return new DoctorError('bad-kubeconfig', `The client certificate or its key cannot be used: ${error.message}`);
  }
  if (/CERT|VERIFY|SIGNATURE/.test(error.code) && !/ALERT/.test(error.code)) {
    return new DoctorError(
      'api-unreachable',
      `The certificate of the API server ${server} is not trusted: ${error.message}`,
      "Check the kubeconfig's certificate-authority, or give --certificate-authority or --tls-server-name.",
    );
  }
  return new DoctorError(
    'api-unreachable',
    `Cannot reach the API server ${server}: ${error.message}`,
    'Check the context and the network with: kubectl cluster-info',
  );
}

/** GKE Autopilot refuses some requests whatever the role, so printing roles cannot help. */
export function autopilotGap(message: string): Gap | undefined {
  if (!/GKEAutopilot|GKE Warden|autogke-/.test(message)) return undefined;
  const reason =
    'GKE Autopilot allows nobody to read its nodes, whatever the role. `kubectl proxy-doctor endpoints` needs no node.';
  return { reasonCode: 'forbidden', reason };
}

/** For a failure that costs only the checks that need `what`. */
export function apiGap(error: unknown, what: string): Gap {
  if (hasStatus(error, 403)) return { reasonCode: 'forbidden', reason: `You may not ${what}. ${RBAC_HINT}` };
  return {
    reasonCode: 'api-error',
    reason: `Could not ${what}: ${messageOf(error)}. Try again, or raise --request-timeout.`,
  };
}
