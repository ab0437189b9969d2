import type { AreaChecks } from '../../stages.ts';

export const POLICY_CHECKS: AreaChecks = { cluster: [], node: [], fleet: [], path: [] };
