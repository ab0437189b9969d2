import type { AreaChecks } from '../../stages.ts';

export const DNS_CHECKS: AreaChecks = { cluster: [], node: [], fleet: [], path: [] };
