import type { Catalogue } from './entry.ts';

export const DNS_CODES = {} satisfies Catalogue;
