import type { Catalogue } from './entry.ts';

export const POLICY_CODES = {} satisfies Catalogue;
