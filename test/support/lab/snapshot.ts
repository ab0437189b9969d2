import { cp, mkdir, rm, writeFile } from 'node:fs/promises';
import type { Lab } from './lab.ts';

const SYSCTLS = `net.ipv4.ip_forward net.ipv6.conf.all.forwarding net.bridge.bridge-nf-call-iptables \
  net.netfilter.nf_conntrack_count net.netfilter.nf_conntrack_max`;

const DUMP = `
for tool in iptables-nft-save ip6tables-nft-save iptables-legacy-save ip6tables-legacy-save; do $tool >$tool.txt; done
nft list ruleset >nft-list-ruleset.txt
conntrack -L -o extended >conntrack.txt
ip -o address >ip-address.txt
sysctl -e ${SYSCTLS} >sysctl.txt
if [ -e /proc/net/ip_vs ]; then
  ipvsadm -Sn >ipvsadm-save.txt
  ipvsadm -Lnc >ipvsadm-connections.txt
  ipset save >ipset-save.txt
fi
: >metrics.txt
if curl -sf -m 5 -o configz.json http://127.0.0.1:10249/configz; then
  curl -sf -m 10 -o metrics.txt http://127.0.0.1:10249/metrics
fi`;

/** Saves what plain commands print, as a person would by hand, in the layout that `--from` reads. */
export async function snapshot(lab: Lab, dir: string, nodes: number[]): Promise<void> {
  await mkdir(`${dir}/cluster`, { recursive: true });
  await mkdir(`${dir}/nodes`, { recursive: true });
  const kinds = 'nodes,services,endpointslices,pods,servicecidrs,events';
  await writeFile(`${dir}/cluster/objects.json`, `${await lab.kubectl(['get', kinds, '-A', '-o', 'json'])}\n`);
  await Promise.all(
    nodes.map(async (n) => {
      // A virtual machine can write only in the lab's folder.
      const scratch = `${lab.dir}/node-${n}/dump`;
      await lab.sh(n, `rm -rf ${scratch}; mkdir ${scratch}; cd ${scratch}; ${DUMP}`);
      await rm(`${dir}/nodes/node-${n}`, { recursive: true, force: true });
      await cp(scratch, `${dir}/nodes/node-${n}`, { recursive: true });
    }),
  );
}
