// A live run with a TARGET lists that Service alone. It must find what a run with every Service listed does.
import { expect, it } from 'vitest';
import { sourceFromFiles } from '../../src/evidence/files/index.ts';
import { diagnose } from '../../src/run/diagnose.ts';
import { listingOnly } from '../support/objects.ts';
import { mutationsOf } from './mutations.ts';
import { edited, filesOf } from './recordings.ts';

async function findingsBothWays(files, key) {
  const findingsOf = async (source) =>
    (await diagnose(source, { areas: ['rules'], targets: [key] })).findings.map(
      ({ severity, code, services, summary }) => `${severity} ${code} ${services}: ${summary}`,
    );
  return {
    all: await findingsOf(sourceFromFiles(files)),
    alone: await findingsOf(await listingOnly(sourceFromFiles(files), key)),
  };
}

it.each([
  ['iptables-1.34.3', 'iptables'],
  ['nftables-1.34.3', 'nftables'],
  ['ipvs-1.34.3', 'ipvs'],
])('finds the same for mutations of %s', async (recording, tool) => {
  let found = 0;
  for (const { what, service, files } of mutationsOf(filesOf(recording), tool).filter((_, at) => at % 3 === 0)) {
    const { all, alone } = await findingsBothWays(files, service);
    expect(alone, what).toEqual(all);
    found += all.length;
  }
  expect(found).toBeGreaterThan(20);
});

it("sees a rule under another Service's name that takes the cluster IP first", async () => {
  const files = edited(filesOf('iptables-1.34.3'), /iptables-nft-save/, (text) => {
    const entryOf = (name) => new RegExp(`^-A KUBE-SERVICES -d (\\S+) -p tcp .*"shop/${name}\\S* cluster IP".*\n`, 'm');
    const [own, address] = entryOf('cart').exec(text);
    const [other, otherAddress] = entryOf('web').exec(text);
    return text.replace(own, other.replace(otherAddress, address) + own);
  });
  const { all, alone } = await findingsBothWays(files, 'shop/cart');
  expect(alone).toEqual([expect.stringContaining('error rules-wrong-backend shop/cart')]);
  expect(alone).toEqual(all);
});
