// Rules match interfaces by prefix, so two names share as many leading characters afterwards as before.

/** What the kernel, network plugins and VPNs call their devices. */
const STEMS =
  `antrea-gw azv bond br br- br-ex br-int cali cbr cilium_geneve cilium_host cilium_net cilium_vxlan cilium_wg cni cni-podman
  datapath docker dummy em en eni eno enp ens enx eth flannel flannel-v6 flannel-wg flannel-wg-v6 genev_sys_ gke gre ib ip6tnl ipsec kube-bridge
  kube-dummy-if kube-ipvs lo lxc lxc_health lxcbr lxdbr bpfin.cali bpfout.cali mynet azure br-local ovn0 nodelocaldns ovn-k8s-mp ovs-system podman ppp sit tailscale tap team tun tunl utun veth
  virbr vlan vxlan vxlan-v6.calico vxlan.calico vxlan_sys_ weave wg wg-v6.cali wireguard.cali wl wlan zt`.split(/\s+/);

const STEM_AND_NUMBER = new RegExp(`^(${STEMS.join('|').replaceAll('.', '\\.')})[\\d.]{1,5}$`);
const REPLACEMENTS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZ';

const isStandard = (prefix: string): boolean =>
  STEMS.some((stem) => stem.startsWith(prefix)) || STEM_AND_NUMBER.test(prefix);

export class DeviceNames {
  /** For each prefix, the characters that have followed it. The first becomes A, the second B. */
  readonly #followers = new Map<string, string[]>();

  rename(name: string): string {
    const wildcard = /[+*]$/.exec(name)?.[0] ?? '';
    let [before, after] = ['', ''];
    for (const character of name.slice(0, name.length - wildcard.length)) {
      after += isStandard(before + character) ? character : this.#replacement(before, character);
      before += character;
    }
    return after + wildcard;
  }

  #replacement(prefix: string, character: string): string {
    const followers = this.#followers.get(prefix) ?? [];
    this.#followers.set(prefix, followers);
    if (!followers.includes(character)) followers.push(character);
    const index = followers.indexOf(character);
    // Past Z come the Greek capitals.
    return REPLACEMENTS[index] ?? String.fromCodePoint(0x391 + index);
  }
}
