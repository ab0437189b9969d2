// Whether the name that a client dials, with its search domains, is the Service's.
import { objectKey, type Pod } from '../../../model/objects.ts';
import type { Target } from '../../../model/scope.ts';
import type { ClientResolver } from '../../path/resolver.ts';
import type { Observation } from '../../types.ts';

export function unresolvedName(
  pod: Pod,
  resolver: ClientResolver,
  { dnsName, service }: Target,
): Observation | undefined {
  if (!dnsName || !service || pod.spec.hostAliases?.some(({ hostnames }) => hostnames?.includes(dnsName)))
    return undefined;
  const { searches, clusterDomain } = resolver;
  const [namespace, name] = service.split('/');
  const prefix = `${name}.${namespace}.svc.`;
  const tried = dnsName.endsWith('.')
    ? [dnsName.slice(0, -1)]
    : [...searches.map((domain) => `${dnsName}.${domain}`), dnsName];
  if (tried.some((each) => (clusterDomain ? each === prefix + clusterDomain : each.startsWith(prefix))))
    return undefined;
  const fullName = prefix + (clusterDomain ?? 'cluster.local');
  const why = dnsName.startsWith(prefix)
    ? `the cluster's domain is ${clusterDomain}`
    : !dnsName.includes('.') && pod.metadata.namespace !== namespace
      ? `the Service is in namespace ${namespace}, and the client in ${pod.metadata.namespace}`
      : 'no search domain completes it';
  return {
    code: 'dns-name-not-found',
    severity: 'error',
    cause: dnsName,
    services: [service],
    summary: `For Pod ${objectKey(pod)} the name ${dnsName} does not lead to ${service}: ${why}`,
    evidence: [`the client looks up ${tried.join(', ')}`, `the name of the Service is ${fullName}`],
    next: [
      {
        why: `Have the client use ${fullName}, and check that name`,
        changes: false,
        run: 'plugin',
        args: ['diagnose', fullName, '--client', objectKey(pod)],
      },
    ],
    settled: true,
  };
}
