export const CONTROL_ADDRESS = '198.18.0.1';
export const CONTROL_ADDRESS6 = 'fd00:18::1';
export const API_SERVER = `https://${CONTROL_ADDRESS}:6443`;
export const CLUSTER_CIDR = '10.244.0.0/16,fd00:244::/32';
export const CLUSTER_DNS = '10.96.0.10';

export const nodeAddress = (n: number): string => `198.18.0.${10 + n}`;
export const nodeAddress6 = (n: number): string => `fd00:18::${10 + n}`;
export const podCidrs = (n: number): string[] => [`10.244.${n}.0/24`, `fd00:244:${n}::/64`];
