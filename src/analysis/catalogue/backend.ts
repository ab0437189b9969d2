import type { Catalogue } from './entry.ts';

export const BACKEND_CODES = {} satisfies Catalogue;
