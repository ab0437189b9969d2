import { readdirSync } from 'node:fs';
import { expect, it } from 'vitest';
import { sourceFromFiles } from '../../../src/evidence/files/index.ts';
import { diagnose } from '../../../src/run/diagnose.ts';
import {
  changedLines,
  contextOf,
  edited,
  expectationFor,
  faults,
  filesOf,
  without,
} from '../../dataplane/recordings.ts';
import { fixture } from '../../support/cli.ts';

const RECORDINGS = readdirSync(fixture('recordings')).filter((name) => /-1\./.test(name));

async function examine(files) {
  const { status, findings } = await diagnose(sourceFromFiles(files), {});
  const alarms = findings.filter(({ severity }) => severity !== 'info');
  return {
    status,
    alarms: alarms.map(({ code, services }) => `${code} ${services}`),
    lines: changedLines(faults(await expectationFor(files))),
  };
}

it.each(RECORDINGS)('%s gets the same verdict without /configz, metrics or both', async (name) => {
  const files = filesOf(name);
  const told = await examine(files);
  // Node ports on no address are a fault. Without the settings it is reported as missing rules.
  const isFaulty = told.alarms.some((alarm) => alarm.startsWith('proxy-no-node-port-address'));
  expect(told).toMatchObject({ status: isFaulty ? 'problems' : 'healthy', lines: [] });
  expect(await examine(without(files, /metrics/))).toEqual(told);
  for (const missing of [/configz/, /configz|metrics/]) {
    expect(await examine(without(files, missing))).toMatchObject(isFaulty ? { status: 'problems' } : told);
  }
});

it('infers a bind address in nftables mode without moving the node ports to it', async () => {
  // This kube-proxy is bound to 192.168.77.1. It would write the same for node ports on the Node's own addresses.
  const files = edited(without(filesOf('nftables-1.32.2'), /configz/), /nft-list/, (text) =>
    text
      .replace(/(set nodeport-ips \{\s+type ipv4_addr)/, '$1\n\t\telements = { 198.18.0.11 }')
      .replace('elements = { fd00:77::1 }', 'elements = { fd00:18::11 }'),
  );
  expect((await contextOf(files)).profile.config.bindAddress).toBe('192.168.77.1');
  expect(await examine(files)).toMatchObject({ status: 'healthy', lines: [] });
});

it('infers a node port range that takes in both the node and a cluster IP in IPVS mode', async () => {
  // Here node ports answer on 10.96.0.1. A wider range would add the node's address.
  const alsoOnNode = (text: string): string =>
    text.replace(/^.* 10\.96\.0\.1(?::|,sctp:)300.*\n/gm, (line) => line + line.replace('10.96.0.1', '198.18.0.12'));
  const bare = without(filesOf('ipvs-1.30.3'), /configz/);
  const files = edited(edited(bare, /ipvsadm-save/, alsoOnNode), /ipset/, alsoOnNode);
  expect(await examine(files)).toMatchObject({ status: 'healthy', lines: [] });
});

it('does not warn of an internal Local policy that a feature gate turns off', async () => {
  expect((await examine(filesOf('ipvs-1.23.6'))).alarms).toEqual(['service-no-local-endpoint shop/agent']);
  expect((await examine(filesOf('ipvs-1.22.4'))).alarms).toEqual([]);
});
