// The matrix of releases and modes, and random settings for each.
import fc from 'fast-check';
import { GATES } from '../../src/dataplane/kube-proxy/plan/behaviour.ts';
import { CLUSTER_CIDR, nodeAddress, PROXY_VERSIONS, type ProxyOptions } from '../../test/support/lab/index.ts';

export interface Cell {
  /** `iptables-1.34.3`. */
  name: string;
  mode: 'iptables' | 'ipvs' | 'nftables';
  version: string;
  /** It needs a kernel with IPVS. */
  vm: boolean;
}

/** 1.29's alpha cannot load its rules with the lab's nft. */
const FIRST_NFTABLES = 30;

export const minorOf = (version: string): number => Number(version.split('.')[1]);

export function cellOf(mode: Cell['mode'], version: string): Cell {
  return { name: `${mode}-${version}`, mode, version, vm: mode === 'ipvs' };
}

function cellsOf(versions: readonly string[]): Cell[] {
  return (['iptables', 'nftables', 'ipvs'] as const).flatMap((mode) =>
    versions
      .filter((version) => mode !== 'nftables' || minorOf(version) >= FIRST_NFTABLES)
      .map((version) => cellOf(mode, version)),
  );
}

export const EVERY_RELEASE = cellsOf(PROXY_VERSIONS);

/** Recorded from builds of OpenShift's copies of the source. The lab has no binaries of these. IPVS on 1.27.1 has a batch only. */
export const RECORDED_ONLY = cellsOf(['1.26.0', '1.27.1', '1.28.3', '1.35.6', '1.36.2']).filter(
  ({ name }) => name !== 'ipvs-1.27.1',
);

/** The newest patch of each minor, in each mode. */
export const MATRIX = cellsOf([...new Map(PROXY_VERSIONS.map((version) => [minorOf(version), version])).values()]);

function settings({ mode, version }: Cell, node: number) {
  const minor = minorOf(version);
  const detectors = ['ClusterCIDR', 'ClusterCIDR', 'NodeCIDR'];
  if (minor >= 24) detectors.push('BridgeInterface');
  // These releases of nftables mode cannot load a rule for a prefix.
  if (minor >= 24 && mode !== 'nftables') detectors.push('InterfaceNamePrefix');
  const gates = GATES.filter(({ from, to }) => from <= minor && minor <= to).map(({ name }) => name);
  return fc.record({
    backend: fc.constantFrom('nft', 'legacy'),
    clusterCidr: fc.constantFrom(CLUSTER_CIDR, CLUSTER_CIDR, '10.244.0.0/16', ''),
    detectLocalMode: fc.constantFrom(...detectors),
    masqueradeAll: fc.constantFrom(false, false, true),
    masqueradeBit: fc.constantFrom(14, 14, 0, 7, 31),
    localhostNodePorts: minor >= 26 ? fc.boolean() : fc.constant(undefined),
    tcpBeLiberal: fc.constantFrom(undefined, undefined, minor >= 29 || undefined),
    bindAddress: fc.constantFrom(undefined, undefined, nodeAddress(node), `192.168.77.${node}`),
    nodePortAddresses: fc.constantFrom(
      [],
      [],
      [],
      ['198.18.0.0/24'],
      ['198.18.0.0/24', '192.168.0.0/16', 'fd00:18::/64'],
      ['127.0.0.0/8', '192.168.77.0/24', '::1/128', 'fd00:77::/64'],
      ['0.0.0.0/0'],
      ['0.0.0.0/0', '::/0'],
      // When no address is selected, 1.22 leaves out the endpoints of every port that has a node port.
      minor > 22 ? ['172.31.0.0/16', '10.96.0.0/31', 'fd00:70::/28'] : [],
      minor >= 31 ? ['primary'] : [],
    ),
    scheduler: fc.constantFrom('', 'rr', 'wrr', 'lc', 'sh', minor >= 27 ? 'mh' : 'lc'),
    featureGates: fc.record(Object.fromEntries(gates.map((gate) => [gate, fc.boolean()])), { requiredKeys: [] }),
  });
}

export function sampleOptions(cell: Cell, node: number, seed: number): ProxyOptions {
  const { mode, version } = cell;
  const own = seed * 1000 + minorOf(version) * 20 + Number(version.split('.')[2]) * 3 + mode.length;
  const chosen = fc.sample(settings(cell, node), { seed: own, numRuns: 3, unbiased: true })[2];
  const { backend, clusterCidr, detectLocalMode, masqueradeAll, masqueradeBit, localhostNodePorts } = chosen;
  const detectLocal = {
    BridgeInterface: { bridgeInterface: 'eth0' },
    InterfaceNamePrefix: { interfaceNamePrefix: 'veth' },
  }[detectLocalMode];
  const alpha = mode === 'nftables' && minorOf(version) < 31 ? { NFTablesProxyMode: true } : {};
  const config = {
    detectLocalMode,
    detectLocal,
    bindAddress: chosen.bindAddress,
    nodePortAddresses: chosen.nodePortAddresses,
    featureGates: { ...chosen.featureGates, ...alpha },
    conntrack: { tcpBeLiberal: chosen.tcpBeLiberal },
    ...(mode === 'nftables'
      ? { nftables: { masqueradeAll, masqueradeBit } }
      : { iptables: { masqueradeAll, masqueradeBit, localhostNodePorts } }),
    ...(mode === 'ipvs' && { ipvs: { scheduler: chosen.scheduler, minSyncPeriod: '1s', syncPeriod: '10m' } }),
  };
  return { mode, version, backend: backend as ProxyOptions['backend'], clusterCidr, config };
}
