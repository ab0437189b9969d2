// The switch is the bridge on the host `cp`. What it drops leaves no trace on any node, like a cloud's firewall.
import type { Lab } from './lab.ts';
import { joinedNodes } from './pod-networks.ts';

/** Packets between two nodes that meet every condition given are dropped. Those to and from `cp` itself never are. */
export interface SwitchFault {
  from?: number;
  to?: number;
  /** An nftables match, such as `udp dport 8472`. */
  match?: string;
  /** Bytes of the IP packet, as it is on the wire. */
  largerThan?: number;
  /** Only this share, picked at random. */
  percent?: number;
}

export async function dropInSwitch(lab: Lab, fault: SwitchFault): Promise<void> {
  const { from, to, match = '', largerThan, percent } = fault;
  const nodes = joinedNodes(lab);
  // A virtual link otherwise carries many segments as one large packet.
  if (largerThan) await Promise.all(nodes.map((n) => lab.sh(n, 'ip link set eth0 gso_max_segs 1')));
  const conditions = [
    from ? `meta mark ${from}` : 'meta mark != 0',
    `oifname "node${to ?? '*'}" meta protocol { ip, ip6 }`,
    match,
    largerThan ? `meta length > ${largerThan}` : '',
    percent ? `numgen random mod 100 < ${percent}` : '',
  ];
  // The mark remembers the sender of a packet that the switch routes.
  const input = `table bridge faults {
    chain senders {
      type filter hook prerouting priority 0
      ${nodes.map((n) => `iifname "node${n}" meta mark set ${n}`).join('\n')}
    }
    chain drops {
      type filter hook postrouting priority 0
      icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
      ${conditions.join(' ')} counter drop
    }
  }`;
  await lab.on('cp', 'nft', ['-f', '-'], { input });
}

export async function restoreSwitch(lab: Lab): Promise<void> {
  await lab.sh('cp', 'nft "add table bridge faults; delete table bridge faults"');
}
