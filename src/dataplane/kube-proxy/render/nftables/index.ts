import { rulesetOf } from '../../../../kernel/ruleset.ts';
import type { NftTable } from '../../../../kernel/types.ts';
import type { Renderer } from '../types.ts';
import { fixedChains, fixedSets } from './fixed.ts';
import { addLoopbackRejects } from './loopback.ts';
import { addPort } from './port.ts';
import { spellingOf } from './spelling.ts';

export const NFT_TABLE = 'kube-proxy';

export const renderNftables: Renderer = (plans, settings) => {
  const spelling = spellingOf(settings);
  const table: NftTable = {
    family: spelling.ip,
    name: NFT_TABLE,
    comment: 'rules for kube-proxy',
    chains: fixedChains(settings, spelling),
    sets: fixedSets(settings, spelling),
  };
  for (const plan of plans) addPort(plan, { table, settings, spelling });
  if (settings.behaviour.loopbackNodePorts) addLoopbackRejects(table, plans, settings);
  return rulesetOf({ nftables: [table] });
};
