import { isIP } from 'node:net';
import { DoctorError } from '../../../base/errors.ts';
import { canonicalIp, cidrContains, isLoopback } from '../../../base/net/address.ts';
import type { ApiConnection } from './kubeconfig.ts';

function isExempt(entry: string, host: string, port: string): boolean {
  if (entry === '*') return true;
  const ip = isIP(host) ? canonicalIp(host) : undefined;
  if (entry.includes('/')) return ip !== undefined && cidrContains(entry, ip);
  const [, bracketed, plain, entryPort] = /^(?:\[(.+)\]|([^:]+)):(\d+)$/.exec(entry) ?? [];
  const name = bracketed ?? plain ?? entry;
  if (entryPort !== undefined && entryPort !== port) return false;
  if (isIP(name)) return canonicalIp(name) === ip;
  const domain = name.replace(/^\*\./, '.');
  return domain.startsWith('.') ? host.endsWith(domain) : host === domain || host.endsWith(`.${domain}`);
}

function fromEnvironment(server: URL, env: NodeJS.ProcessEnv): string | undefined {
  const secure = server.protocol === 'https:';
  const proxy = secure ? env.HTTPS_PROXY || env.https_proxy : env.HTTP_PROXY || env.http_proxy;
  const host = server.hostname.replace(/^\[|\]$/g, '');
  if (!proxy || host === 'localhost' || (isIP(host) && isLoopback(host))) return undefined;
  const exemptions = (env.NO_PROXY || env.no_proxy || '').split(',').map((entry) => entry.trim().toLowerCase());
  const port = server.port || (secure ? '443' : '80');
  if (exemptions.some((entry) => entry !== '' && isExempt(entry, host, port))) return undefined;
  return proxy.includes('://') ? proxy : `http://${proxy}`;
}

/** The proxy that kubectl would use: the kubeconfig's, else the environment's. client-node reads only the first. */
export function proxyFor(cluster: ApiConnection['cluster'], env: NodeJS.ProcessEnv): URL | undefined {
  const text = cluster['proxy-url'] || fromEnvironment(new URL(cluster.server), env);
  if (text === undefined) return undefined;
  if (!/^(https?|socks5h?):\/\//.test(text) || !URL.canParse(text)) {
    const origin = cluster['proxy-url'] ? "The kubeconfig's proxy-url" : 'The proxy in the environment';
    throw new DoctorError('bad-kubeconfig', `${origin} is not an http, https or socks5 URL`);
  }
  return new URL(text);
}
