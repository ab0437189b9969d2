import type { Catalogue } from './entry.ts';

export const CONNTRACK_CODES = {} satisfies Catalogue;
