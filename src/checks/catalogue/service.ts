import type { Catalogue } from './entry.ts';

export const SERVICE_CODES = {} satisfies Catalogue;
