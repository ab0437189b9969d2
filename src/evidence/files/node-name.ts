// Works out which node a loose dump came from.
import { unique } from '../../base/util.ts';
import type { RawOutput } from '../../model/evidence.ts';
import { interfaceAddressesOf, reportedAddressesOf } from '../../model/nodes.ts';
import type { Node } from '../../model/objects.ts';
import { parseReading } from '../reading.ts';

const shortName = (name: string): string => name.split('.')[0] as string;

/** The node whose name stands as a word in a file's or folder's name; the longest, if several do. */
export function nodeNamedIn(parts: string[], nodes: Node[]): string | undefined {
  for (const part of parts.toReversed()) {
    const words = `-${part.replace(/[^\w]|_/g, '-')}-`;
    const named = nodes
      .map(({ metadata }) => metadata.name)
      .filter(
        (name) =>
          words.includes(`-${name.replaceAll('.', '-')}-`) ||
          (/\D/.test(shortName(name)) && words.includes(`-${shortName(name)}-`)),
      );
    const [longest, next] = named.sort((left, right) => right.length - left.length);
    if (longest && longest.length !== next?.length) return longest;
  }
  return undefined;
}

/** The node that the dumps themselves point to: by an address of its own, else by host name. */
export function nodeShownBy(outputs: RawOutput[], nodes: Node[]): string | undefined {
  const state = parseReading({ node: '', outputs, gaps: {}, notes: [] });
  const own = new Set(interfaceAddressesOf(state.rules));
  const byAddress = nodes.filter((node) => reportedAddressesOf(node).some((ip) => own.has(ip)));
  if (byAddress.length === 1) return byAddress[0]?.metadata.name;
  const override = /"hostnameOverride": ?"([^"]+)"/i.exec(state.configz ?? '')?.[1];
  const names = unique([override, state.hostname, state.sysctls.get('kernel.hostname')]).filter(
    (name) => name !== undefined,
  );
  if (nodes.length === 0) return names[0];
  const byName = nodes.filter(({ metadata }) =>
    names.some((name) => shortName(name.toLowerCase()) === shortName(metadata.name)),
  );
  return byName.length === 1 ? byName[0]?.metadata.name : nodes.length === 1 ? nodes[0]?.metadata.name : undefined;
}
