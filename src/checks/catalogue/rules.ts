import type { Catalogue } from './entry.ts';

export const RULES_CODES = {} satisfies Catalogue;
