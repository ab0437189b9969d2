import type { Catalogue } from './entry.ts';

export const HOST_CODES = {} satisfies Catalogue;
