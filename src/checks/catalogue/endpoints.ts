import type { Catalogue } from './entry.ts';

export const ENDPOINTS_CODES = {} satisfies Catalogue;
