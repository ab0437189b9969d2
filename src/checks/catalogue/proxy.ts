import type { Catalogue } from './entry.ts';

export const PROXY_CODES = {} satisfies Catalogue;
