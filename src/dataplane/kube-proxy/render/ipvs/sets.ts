import type { Family } from '../../../../base/net/address.ts';
import type { IpSet } from '../../../../kernel/types.ts';

const PAIR = 'hash:ip,port';
const PORT = 'bitmap:port';
const LOAD_BALANCER = 'Kubernetes service load balancer ip + port';
const LOCAL = 'with externalTrafficPolicy=local';

/** Each ipset's type, and the comment on the rules that match it. */
const SETS = {
  'LOOP-BACK': ['hash:ip,port,ip', 'Kubernetes endpoints dst ip:port, source ip for solving hairpin purpose'],
  'CLUSTER-IP': [PAIR, 'Kubernetes service cluster ip + port for masquerade purpose'],
  'EXTERNAL-IP': [PAIR, 'Kubernetes service external ip + port for masquerade and filter purpose'],
  'EXTERNAL-IP-LOCAL': [PAIR, `Kubernetes service external ip + port ${LOCAL}`],
  'LOAD-BALANCER': [PAIR, 'Kubernetes service lb portal'],
  'LOAD-BALANCER-FW': [PAIR, `${LOAD_BALANCER} for load balancer with sourceRange`],
  'LOAD-BALANCER-LOCAL': [PAIR, `${LOAD_BALANCER} ${LOCAL}`],
  'LOAD-BALANCER-SOURCE-IP': ['hash:ip,port,ip', `${LOAD_BALANCER} + source IP for packet filter purpose`],
  'LOAD-BALANCER-SOURCE-CIDR': ['hash:ip,port,net', `${LOAD_BALANCER} + source cidr for packet filter purpose`],
  'NODE-PORT-TCP': [PORT, 'Kubernetes nodeport TCP port for masquerade purpose'],
  'NODE-PORT-LOCAL-TCP': [PORT, `Kubernetes nodeport TCP port ${LOCAL}`],
  'NODE-PORT-UDP': [PORT, 'Kubernetes nodeport UDP port for masquerade purpose'],
  'NODE-PORT-LOCAL-UDP': [PORT, `Kubernetes nodeport UDP port ${LOCAL}`],
  'NODE-PORT-SCTP-HASH': [PAIR, "Kubernetes nodeport SCTP port for masquerade purpose with type 'hash ip:port'"],
  'NODE-PORT-LOCAL-SCTP-HASH': [PAIR, `Kubernetes nodeport SCTP port ${LOCAL} with type 'hash ip:port'`],
  'HEALTH-CHECK-NODE-PORT': [PORT, 'Kubernetes health check node port'],
  'IPVS-IPS': ['hash:ip', 'Addresses on the ipvs interface'],
} as const;

const MAX_NAME_LENGTH = 31;

export type SetRole = keyof typeof SETS;
export type IpSets = Record<SetRole, IpSet>;
export const SET_ROLES = Object.keys(SETS) as SetRole[];

export function setName(role: SetRole, family: Family): string {
  return `KUBE-${family === 'IPv6' ? '6-' : ''}${role}`.slice(0, MAX_NAME_LENGTH);
}

export function setComment(role: SetRole): string {
  return SETS[role][1].replaceAll("'", "\\'");
}

export function emptySets(family: Family): IpSets {
  const setOf = (type: string): IpSet => ({ type, family: type === PORT ? undefined : family, members: new Set() });
  return Object.fromEntries(SET_ROLES.map((role) => [role, setOf(SETS[role][0])])) as IpSets;
}
