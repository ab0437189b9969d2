import type { Check, NodeContext } from '../../types.ts';
import { bridgeNetfilter } from './bridge.ts';
import { connectionReuse } from './connection-reuse.ts';
import { forwarding } from './forwarding.ts';

export const HOST_CHECKS: Check<NodeContext>[] = [forwarding, bridgeNetfilter, connectionReuse];
