import type { ProxyMode } from '../config/types.ts';
import { renderIptables } from './iptables/index.ts';
import { renderIpvs } from './ipvs/index.ts';
import { renderNftables } from './nftables/index.ts';
import type { Renderer } from './types.ts';

export const RENDERERS: Record<ProxyMode, Renderer> = {
  iptables: renderIptables,
  ipvs: renderIpvs,
  nftables: renderNftables,
};
