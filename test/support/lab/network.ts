import { mkdir } from 'node:fs/promises';
import { execa } from 'execa';
import { CONTROL_ADDRESS, CONTROL_ADDRESS6, nodeAddress, nodeAddress6, podCidrs } from './addresses.ts';
import { SYSTEM_PATH } from './install.ts';
import type { Lab } from './lab.ts';
import { joinPodNetwork, podNetworkOf } from './pod-networks.ts';

export * from './addresses.ts';

// Without duplicate address detection, IPv6 works as soon as a link is up.
const PREPARE = `ip link set lo up
  sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0`;

async function addNamespace(lab: Lab, host: string | number): Promise<void> {
  await execa('ip', ['netns', 'add', lab.netns(host)], { env: { PATH: SYSTEM_PATH } });
  await lab.sh(host, PREPARE);
}

/** Every host routes through this one, and it has no default route: nothing can leave the lab. */
export async function addControlHost(lab: Lab): Promise<void> {
  await addNamespace(lab, 'cp');
  // A bridge with no address of its own changes it as hosts join, which cuts off the earlier ones for a while.
  await lab.sh(
    'cp',
    `ip link add br0 address 02:00:00:00:00:01 type bridge
    ip address add ${CONTROL_ADDRESS}/24 dev br0
    ip address add ${CONTROL_ADDRESS6}/64 dev br0 nodad
    ip link set br0 up`,
  );
}

/** Joins the link `nodeN` of the control host to `eth0` of the node, and makes the Node object. */
export async function connectNode(lab: Lab, n: number): Promise<void> {
  const [pods, pods6] = podCidrs(n);
  const routes = `ip route add ${pods} via ${nodeAddress(n)}; ip -6 route add ${pods6} via ${nodeAddress6(n)}`;
  await lab.sh('cp', `ip link set node${n} master br0 up; ${podNetworkOf(lab).switchRoutesPods ? routes : ''}`);
  await lab.sh(
    n,
    `${PREPARE}
    ip address add ${nodeAddress(n)}/24 dev eth0
    ip address add ${nodeAddress6(n)}/64 dev eth0 nodad
    ip link set eth0 up
    ip route add default via ${CONTROL_ADDRESS}
    ip -6 route add default via ${CONTROL_ADDRESS6}`,
  );
  await joinPodNetwork(lab, n);
  await registerNode(lab, n);
}

async function registerNode(lab: Lab, n: number): Promise<void> {
  const name = `node-${n}`;
  const labels = {
    'kubernetes.io/os': 'linux',
    'kubernetes.io/hostname': name,
    'topology.kubernetes.io/zone': `zone-${n}`,
  };
  const node = {
    apiVersion: 'v1',
    kind: 'Node',
    metadata: { name, labels, annotations: podNetworkOf(lab).annotations(n) },
    spec: { podCIDR: podCidrs(n)[0], podCIDRs: podCidrs(n) },
    status: { addresses: [nodeAddress(n), nodeAddress6(n)].map((address) => ({ type: 'InternalIP', address })) },
  };
  await lab.api.create([node]);
  // The controller that would lift the not-ready taint does not run.
  await lab.api.patch(node, { spec: { taints: null } });
}

export async function addHost(lab: Lab, n: number): Promise<void> {
  await mkdir(`${lab.dir}/node-${n}`);
  await addNamespace(lab, n);
  await lab.sh('cp', `ip link add node${n} type veth peer name eth0 netns ${lab.netns(n)}`);
  await connectNode(lab, n);
}

export interface PodHost {
  host: string;
  address: string;
  address6: string;
}

/** The network of a pod without the pod: a namespace on the node's pod network. `index` is from 2 to 254. */
export async function addPodHost(lab: Lab, n: number, index: number): Promise<PodHost> {
  const host = `node-${n}-pod-${index}`;
  const [prefix, prefix6] = [`10.244.${n}.`, `fd00:244:${n}::`];
  const podHost = { host, address: `${prefix}${index}`, address6: `${prefix6}${index}` };
  const { hasBridge, mtu } = podNetworkOf(lab);
  if (!hasBridge) {
    const args = `cali${String(index).padStart(11, '0')} /run/netns/${lab.netns(host)} ${podHost.address} ${podHost.address6}`;
    await lab.sh(n, `ip netns add ${lab.netns(host)}; sh ${lab.dir}/scripts/routed-pod.sh ${args}`);
    await lab.sh(host, 'ip link set lo up');
    return podHost;
  }
  await lab.sh(
    n,
    `if ip link add cni0 address 02:00:00:00:01:01 type bridge 2>/dev/null; then
      ip address add ${prefix}1/24 dev cni0
      ip address add ${prefix6}1/64 dev cni0 nodad
      ip link set cni0 up
    fi
    ip netns add ${lab.netns(host)}
    ip link add veth${index} mtu ${mtu} type veth peer name eth0 mtu ${mtu} netns ${lab.netns(host)}
    ip link set veth${index} master cni0 up
    ip link set veth${index} type bridge_slave hairpin on`,
  );
  await lab.sh(
    host,
    `sysctl -qw net.ipv6.conf.eth0.accept_dad=0
    ip link set lo up
    ip address add ${prefix}${index}/24 dev eth0
    ip address add ${prefix6}${index}/64 dev eth0 nodad
    ip link set eth0 up
    ip route add default via ${prefix}1
    ip -6 route add default via ${prefix6}1`,
  );
  return podHost;
}
