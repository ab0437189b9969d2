import type { NftChain, NftSet, NftTable } from '../types.ts';

function printSeconds(seconds: number): string {
  const parts = { d: seconds / 86_400, h: (seconds / 3600) % 24, m: (seconds / 60) % 60, s: seconds % 60 };
  return Object.entries(parts)
    .map(([unit, amount]) => (amount >= 1 ? `${Math.floor(amount)}${unit}` : ''))
    .join('');
}

export function printHook({ hook }: NftChain): string {
  return hook ? `type ${hook.type} hook ${hook.hook} priority ${hook.priority}; policy ${hook.policy};` : '';
}

export function printSetType({ keyType, valueType, flags, timeoutSeconds }: NftSet): string[] {
  return [
    `type ${keyType}${valueType ? ` : ${valueType}` : ''}`,
    ...(flags.length > 0 ? [`flags ${flags.toSorted().join(',')}`] : []),
    ...(timeoutSeconds ? [`timeout ${printSeconds(timeoutSeconds)}`] : []),
  ];
}

export function printElements({ elements, elementComments }: NftSet): string[] {
  return Array.from(elements, ([key, value]) => {
    const comment = elementComments?.get(key);
    return `${key}${comment === undefined ? '' : ` comment "${comment}"`}${value ? ` : ${value}` : ''}`;
  });
}

function block(title: string, comment: string | undefined, body: string[]): string[] {
  const lines = comment === undefined ? body : [`comment "${comment}"`, ...body];
  return [`${title} {`, ...lines.map((line) => `\t${line}`), '}'];
}

function printSet([name, set]: [string, NftSet]): string[] {
  const elements = printElements(set).map((element, index, all) =>
    [index === 0 ? 'elements = { ' : '\t     ', element, index === all.length - 1 ? ' }' : ','].join(''),
  );
  return block(`${set.valueType ? 'map' : 'set'} ${name}`, set.comment, [...printSetType(set), ...elements]);
}

function printChain([name, chain]: [string, NftChain]): string[] {
  return block(`chain ${name}`, chain.comment, chain.hook ? [printHook(chain), ...chain.rules] : chain.rules);
}

/** For `nft -f`. */
export function printNftTable({ family, name, comment, sets, chains }: NftTable): string[] {
  return block(`table ${family} ${name}`, comment, [
    ...[...sets].flatMap(printSet),
    ...[...chains].flatMap(printChain),
  ]);
}
