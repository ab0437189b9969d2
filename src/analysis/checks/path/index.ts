import type { AreaChecks } from '../../stages.ts';

export const ROUTING_CHECKS: AreaChecks = { cluster: [], node: [], fleet: [], path: [] };
