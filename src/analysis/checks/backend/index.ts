import type { AreaChecks } from '../../stages.ts';

export const BACKEND_CHECKS: AreaChecks = { cluster: [], node: [], fleet: [], path: [] };
