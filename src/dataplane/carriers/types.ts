import type { Protocol } from '../../base/net/socket.ts';
import type { Pod } from '../../model/objects.ts';

/** A program other than kube-proxy that balances Service traffic on one node. */
export interface Carrier {
  name: string;
  /** `everything` includes the node's own traffic and that from outside. */
  takes: 'everything' | 'pods' | 'pods to cluster IPs' | 'TCP from this pod';
  /** Set when pods' packets travel by this, and not by the kernel's routes and firewall rules alone. */
  datapath?: 'eBPF' | 'Open vSwitch';
  /** What shows it. */
  evidence: string;
  /** Its own command for looking further, as arguments of kubectl. */
  inspect?: string[];
}

/** One kind of client, dialling one kind of address. */
export interface Traffic {
  /** `node` also stands for a host-network Pod. */
  client: 'pod' | 'node' | 'outside';
  /** False for a node port, an external address or a load balancer's. */
  toClusterIp: boolean;
  protocol?: Protocol;
  /** The client, when it is known. A mesh takes the traffic of some pods only. */
  pod?: Pod;
}

export interface Carriage {
  carrier: Carrier;
  /** False when kube-proxy's rules may see the packet first, and so are still to be judged. */
  certain: boolean;
  /** One sentence without a full stop, for a report. */
  words: string;
}
