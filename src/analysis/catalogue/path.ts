import type { Catalogue } from './entry.ts';

export const PATH_CODES = {} satisfies Catalogue;
