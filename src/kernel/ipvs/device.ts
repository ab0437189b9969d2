/** The dummy interface on which IPVS mode binds the addresses of Services. */
export const IPVS_DEVICE = 'kube-ipvs0';
