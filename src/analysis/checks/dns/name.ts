// Whether the name that a client dials, with its search domains, is the Service's.
import { listed } from '../../../base/util.ts';
import type { DnsZones } from '../../../model/evidence.ts';
import { objectKey, type Pod } from '../../../model/objects.ts';
import type { Target } from '../../../model/scope.ts';
import type { ClientResolver } from '../../path/resolver.ts';
import type { Observation } from '../../types.ts';

export function unresolvedName(
  pod: Pod,
  { searches, clusterDomain }: ClientResolver,
  zones: DnsZones | undefined,
  { dnsName, service }: Target,
): Observation | undefined {
  if (!dnsName || !service || pod.spec.hostAliases?.some(({ hostnames }) => hostnames?.includes(dnsName)))
    return undefined;
  const [namespace, name] = service.split('/');
  const prefix = `${name}.${namespace}.svc.`;
  const tried = dnsName.endsWith('.')
    ? [dnsName.slice(0, -1)]
    : [...searches.map((domain) => `${dnsName}.${domain}`), dnsName];
  const domains = zones?.domains ?? (clusterDomain ? [clusterDomain] : []);
  const completed = tried.filter((each) => each.startsWith(prefix));
  // A kubelet that was not read may have any domain.
  const isGuess = (each: string): boolean =>
    domains.length === 0 || (!clusterDomain && !dnsName.startsWith(prefix) && each !== dnsName);
  if (completed.some((each) => domains.includes(each.slice(prefix.length)) || isGuess(each))) return undefined;
  const fullName = prefix + (domains[0] ?? 'cluster.local');
  const why = (): string => {
    if (dnsName.startsWith(prefix)) return `the cluster's domain is ${domains[0]}`;
    if (completed.length > 0)
      return `its search list has ${completed[0]?.slice(prefix.length)}, and the cluster's domain is ${domains[0]}`;
    if (dnsName.includes('.') || pod.metadata.namespace === namespace)
      return "no search domain expands it to the Service's full name";
    return `the Service is in namespace ${namespace}, but the client is in namespace ${pod.metadata.namespace}`;
  };
  const isKubeletWrong = clusterDomain !== undefined && !domains.includes(clusterDomain);
  return {
    code: 'dns-name-not-found',
    severity: zones?.rewrites ? 'warning' : 'error',
    cause: dnsName,
    services: [service],
    summary: `For Pod ${objectKey(pod)} the name ${dnsName} does not resolve to ${service}: ${why()}`,
    evidence: [
      `the client looks up ${tried.join(', ')}`,
      `the name of the Service is ${fullName}`,
      ...(isKubeletWrong
        ? [
            `the kubelet of ${pod.spec.nodeName} has clusterDomain ${clusterDomain}, and CoreDNS serves ${listed(domains)}`,
          ]
        : []),
      ...(zones?.rewrites ? ['the Corefile has rewrite rules, which were not evaluated'] : []),
    ],
    next: [
      {
        why: `${isKubeletWrong ? "Correct the kubelet's clusterDomain and recreate the Pod, or have" : 'Have'} the client use ${fullName}`,
        changes: false,
        run: 'plugin',
        args: ['diagnose', fullName, '--client', objectKey(pod)],
      },
    ],
    settled: true,
  };
}
